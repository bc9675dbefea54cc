"""The Lua of the quotas."""

from runbrake.store.redis.book_scripts import ACCOUNTING

# The scripts below do the work of `Quotas`. Those that write are given the time and the size of a board first. In a
# slot, `parts` and `board` are places in KEYS.
_QUOTAS = (
    ACCOUNTING
    + """
local now, board_size = tonumber(ARGV[1]), tonumber(ARGV[2])
local function spent(slot)
  local sum, last, flat = 0, 0, redis.call('HGETALL', KEYS[slot.parts])
  for at = 1, #flat, 2 do
    local ends = tonumber(flat[at])
    if ends > now then
      sum, last = sum + flat[at + 1], math.max(last, ends)
    elseif ends < now - 1 then
      redis.call('HDEL', KEYS[slot.parts], flat[at])
    end
  end
  return sum, last
end
local function rank(slot, sum)
  local board = KEYS[slot.board]
  redis.call('ZADD', board, string.format('%.0f', sum), slot.counter)
  redis.call('ZREMRANGEBYRANK', board, 0, -board_size - 1)
  redis.call('EXPIREAT', board, slot.board_expires)
end
"""
)

QUOTA_LEVELS = (
    ACCOUNTING
    + """
local found = {}
for at, counter in ipairs(ARGV) do
  local parts, grants = redis.call('HGETALL', KEYS[5 + at]), redis.call('HGETALL', KEYS[5 + #ARGV + at])
  found[at] = {redis.call('HGET', held, counter) or '0', parts, grants}
end
return cjson.encode(found)
"""
)

QUOTA_BOARD = "return redis.call('ZREVRANGE', KEYS[1], 0, -1)"

QUOTA_RESERVE = (
    _QUOTAS
    + """
local key, hold, slots = ARGV[3], cjson.decode(ARGV[4]), cjson.decode(ARGV[6])
if redis.call('HEXISTS', holds, key) == 1 then return 1 end
for _, slot in ipairs(slots) do
  slot.spent = spent(slot)
  if slot.spent + (redis.call('HGET', held, slot.counter) or 0) + hold.amount > tonumber(slot.limit) then return 0 end
end
redis.call('HSET', holds, key, ARGV[4])
redis.call('ZADD', checks, ARGV[5], key)
for _, slot in ipairs(slots) do
  redis.call('HINCRBY', held, slot.counter, hold.amount)
  rank(slot, slot.spent)
end
return 1
"""
)

QUOTA_POST = (
    _QUOTAS
    + """
local posted, grace = KEYS[6], tonumber(ARGV[5])
for _, entry in ipairs(cjson.decode(ARGV[3])) do
  release(entry.releases)
  if redis.call('SADD', posted, entry.id) == 1 then
    for _, slot in ipairs(entry.slots) do
      redis.call('HINCRBY', KEYS[slot.parts], slot.ends, entry.amount)
      local sum, last = spent(slot)
      redis.call('EXPIREAT', KEYS[slot.parts], string.format('%.0f', math.max(now, last) + grace))
      rank(slot, sum)
    end
    if entry.day then
      -- One field a user is a quarter of the size. Doubles are exact up to nine million of a currency in a day.
      local before, sums = string.gmatch(redis.call('HGET', KEYS[entry.day], entry.account) or '', '%S+'), {}
      for at, amount in ipairs(entry.spend) do sums[at] = string.format('%.0f', (before() or 0) + amount) end
      redis.call('HSET', KEYS[entry.day], entry.account, table.concat(sums, ' '))
      redis.call('EXPIREAT', KEYS[entry.day], entry.day_expires)
    end
  end
end
redis.call('EXPIREAT', posted, ARGV[4])
"""
)

SCAN_HASH = "return cjson.encode(redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', ARGV[2]))"

SET_FACT = """
if ARGV[3] == '0' and redis.call('EXISTS', KEYS[1]) == 1 then return end
redis.call('SET', KEYS[1], ARGV[1])
redis.call('EXPIREAT', KEYS[1], ARGV[2])
"""

FACTS = """
local found = {}
for at, key in ipairs(KEYS) do found[at] = redis.call('GET', key) end
return found
"""

FACT_UNLESS = """
if redis.call('GETRANGE', KEYS[1], 0, #ARGV[1] - 1) == ARGV[1] then return false end
return redis.call('GET', KEYS[1]) or ''
"""

SWAP_FACT = """
local stored = redis.call('GET', KEYS[1]) or ''
if stored ~= ARGV[1] and stored ~= ARGV[2] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'EXAT', ARGV[3])
return 1
"""

# `amounts` is a hash from an end to what is granted until then. `granted` has a budget's counters by their last end.
GRANT = """
local amounts, records, granted, receipt = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local grant, now = cjson.decode(ARGV[1]), tonumber(ARGV[2])
local listed, most_ends, most, grace = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local earlier = redis.call('GET', receipt)
if earlier then return earlier end
local sum, count, flat = tonumber(grant.amount), 1, redis.call('HGETALL', amounts)
for at = 1, #flat, 2 do
  if tonumber(flat[at]) > now then
    sum, count = sum + flat[at + 1], count + 1
  else
    redis.call('HDEL', amounts, flat[at])
  end
end
if sum > most or count > most_ends then return false end
redis.call('SET', receipt, grant.receipt, 'EXAT', grant.receipt_expires)
redis.call('HINCRBY', amounts, grant.ends, grant.amount)
redis.call('LPUSH', records, grant.record)
redis.call('LTRIM', records, 0, listed - 1)
redis.call('ZADD', granted, 'GT', grant.ends, grant.counter)
redis.call('ZREMRANGEBYSCORE', granted, '-inf', ARGV[2])
local expires = string.format('%.0f', grant.ends + grace)
for _, key in ipairs({amounts, records, granted}) do
  redis.call('EXPIREAT', key, expires, 'NX')
  redis.call('EXPIREAT', key, expires, 'GT')
end
return grant.receipt
"""

GRANTED_COUNTERS = "return redis.call('ZREVRANGEBYSCORE', KEYS[1], '+inf', '(' .. ARGV[1], 'LIMIT', 0, ARGV[2])"

GRANT_RECORDS = """
local found = {}
for at, key in ipairs(KEYS) do found[at] = redis.call('LRANGE', key, 0, -1) end
return found
"""
