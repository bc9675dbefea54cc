"""The Lua of the logs. A record is stored as its token, a space and its data."""

_READING = """
local log, length, token, room = KEYS[1], tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local size = redis.call('LLEN', log)
local function has(position, wanted)
  return position < size and string.sub(redis.call('LINDEX', log, position), 1, #wanted + 1) == wanted .. ' '
end
local known = length == 0 or has(length - 1, token)

-- A record's size shows only once it has been copied, so several are taken at once only after a small one.
local function page(start)
  local found, count = {}, 1
  while start + #found < size do
    local first = start + #found
    for _, item in ipairs(redis.call('LRANGE', log, first, first + count - 1)) do
      room = room - #item
      if room < 0 then return found end
      found[#found + 1] = item
      count = #item < 4096 and 8 or 1
    end
  end
  return found
end

local function missed(must_wait)
  local start = known and length or 0
  local found = page(start)
  return {start, found, size - start - #found, must_wait and 1 or 0}
end
"""

READ = _READING + "return missed(false)"

# The queue expires unless it moves, so a process that dies at its front holds the others up only that long.
_TAKING_TURNS = """
local queue, writer, turn_lasts = KEYS[2], ARGV[4], ARGV[5]
local front = writer ~= '' and redis.call('LINDEX', queue, 0)
local function leave()
  redis.call('LREM', queue, 1, writer)
  if front == writer then redis.call('PEXPIRE', queue, turn_lasts) end
end
local function join()
  if not redis.call('LPOS', queue, writer) and redis.call('RPUSH', queue, writer) == 1 then
    redis.call('PEXPIRE', queue, turn_lasts)
  end
  return missed(redis.call('LINDEX', queue, 0) ~= writer)
end
"""

ASK_FOR_TURN = _READING + _TAKING_TURNS + "return join()"

APPEND = (
    _READING
    + _TAKING_TURNS
    + """
local due, snapshot, staged = KEYS[3], KEYS[4], KEYS[5]
local id, new_token, record, due_at, expires_at = ARGV[6], ARGV[7], ARGV[8], ARGV[9], ARGV[10]
local starts_a_queue = ARGV[11] == '1'
if staged then
  -- The argument is then only the record's size.
  local whole = redis.call('GETDEL', staged)
  record = whole and #whole == tonumber(record) and whole
end

if not known or size > length then
  if known and new_token ~= '' and has(length, new_token) then return false end
  -- A process that has yet to read the log would keep the others waiting while it does.
  if length == 0 or not (front or starts_a_queue) then return missed(false) end
  if front == writer then leave() end
  return join()
end
if not record then return redis.error_reply('a large record was lost on its way') end
if record ~= '' then
  if front and front ~= writer then return join() end
  redis.call('RPUSH', log, record)
end
if front then leave() end

if expires_at ~= '' then
  redis.call('PEXPIREAT', snapshot, expires_at)
  if redis.call('PEXPIREAT', log, expires_at) == 1 and due_at ~= '' then
    redis.call('ZADD', due, due_at, id)
  else
    redis.call('ZREM', due, id)
  end
end
return false
"""
)

PIECE_OF_A_RECORD = """
local item = redis.call('LINDEX', KEYS[1], ARGV[1])
if not item then return false end
return {string.match(item, '^%S*'), #item, string.sub(item, ARGV[2] + 1, ARGV[2] + ARGV[3])}
"""

# A piece that follows a gap is dropped, so what is staged has its full size only if it is whole.
STAGE = """
if redis.call('STRLEN', KEYS[1]) >= tonumber(ARGV[1]) then
  redis.call('SETRANGE', KEYS[1], ARGV[1], ARGV[2])
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
"""

KEEP_SNAPSHOT = """
local log, snapshot, staged = KEYS[1], KEYS[2], KEYS[3]
local data, expires_at = (redis.call('GETDEL', staged) or '') .. ARGV[1], redis.call('PEXPIRETIME', log)
if expires_at > 0 then redis.call('SET', snapshot, data, 'PXAT', string.format('%.0f', expires_at)) end
"""
