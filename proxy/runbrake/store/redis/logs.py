"""Keeps each trajectory's log in a Redis list."""

from runbrake.store.logs import Head, Logs, Missed, Stored, Times
from runbrake.store.redis.connection import Connection
from runbrake.store.redis.keys import Keys, milliseconds, shard_of
from runbrake.store.redis.schedule import Schedule

# A record is stored as its token, a space and its data.
APPEND = """
local log, due = KEYS[1], KEYS[2]
local id, length, token, record, due_at, expires_at = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local known = length == 0 or string.sub(redis.call('LINDEX', log, length - 1) or '', 1, #token + 1) == token .. ' '
if not known then return {0, redis.call('LRANGE', log, 0, -1)} end
local later = redis.call('LRANGE', log, length, -1)
if later[1] == record then return false end
if later[1] then return {length, later} end
if record ~= '' then redis.call('RPUSH', log, record) end
if expires_at ~= '' then
  if redis.call('PEXPIREAT', log, expires_at) == 1 and due_at ~= '' then
    redis.call('ZADD', due, due_at, id)
  else
    redis.call('ZREM', due, id)
  end
end
return false
"""


def _stored(item: bytes) -> Stored:
    token, _, data = item.partition(b" ")
    return Stored(token.decode(), data)


class RedisLogs(Logs):
    def __init__(self, redis: Connection, keys: Keys, schedule: Schedule) -> None:
        self._redis = redis
        self._keys = keys
        self._schedule = schedule

    async def append(self, trajectory: str, head: Head, record: Stored | None, times: Times | None) -> Missed | None:
        number = shard_of(trajectory)
        keys = [f"{self._keys.shard(number)}:log:{trajectory}", f"{self._keys.shard(number)}:due"]

        # The script takes an empty argument for one that is not given.
        data = b""
        due: float | str = ""
        expires = ""
        if record:
            data = b"%s %s" % (record.token.encode(), record.data)
        if times:
            expires = milliseconds(times.expires)
            if times.due is not None:
                due = times.due

        missed = await self._redis.script(APPEND, keys, trajectory, *head, data, due, expires)
        if times and times.due is not None:
            self._schedule.note(trajectory, times.due)
        if not missed:
            return None
        start, items = missed
        return Missed(start, [_stored(item) for item in items])
