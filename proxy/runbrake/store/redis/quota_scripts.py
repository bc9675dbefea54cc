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

# This does the work of `Books.reserve`. The five keys of the plain counters are followed by those of the quotas, and
# `first` is the place of a hold's. A hold is there already if this is a second try.
RESERVE = (
    _QUOTAS
    + """
local slots, new = cjson.decode(ARGV[3]), {}
for _, hold in ipairs(cjson.decode(ARGV[4])) do
  if redis.call('HEXISTS', KEYS[hold.first + 3], hold.key) == 0 then
    new[#new + 1] = hold
    for _, at in ipairs(hold.slots) do slots[at].wanted = (slots[at].wanted or 0) + hold.amount end
  end
end
for _, slot in ipairs(slots) do
  slot.spent = slot.parts and spent(slot) or redis.call('HGET', used, slot.counter) or 0
  local taken = slot.spent + (redis.call('HGET', KEYS[slot.first + 1], slot.counter) or 0)
  if slot.wanted and taken + slot.wanted > tonumber(slot.limit) then return 0 end
end
for _, hold in ipairs(new) do
  redis.call('HSET', KEYS[hold.first + 3], hold.key, hold.stored)
  redis.call('ZADD', KEYS[hold.first + 4], hold.check_at, hold.key)
  for _, at in ipairs(hold.slots) do redis.call('HINCRBY', KEYS[hold.first + 1], slots[at].counter, hold.amount) end
end
for _, slot in ipairs(slots) do
  if slot.parts then
    rank(slot, slot.spent)
  elseif slot.spent == 0 then
    -- A counter that has been posted to has its expiry already.
    redis.call('ZADD', expiries, slot.expires, slot.counter)
  end
end
return 1
"""
)

QUOTA_POST = (
    _QUOTAS
    + """
local posted, grace, slots = KEYS[6], tonumber(ARGV[5]), cjson.decode(ARGV[6])
for _, entry in ipairs(cjson.decode(ARGV[3])) do
  release(entry.releases)
  if redis.call('SADD', posted, entry.id) == 1 then
    for _, at in ipairs(entry.slots) do
      redis.call('HINCRBY', KEYS[slots[at].parts], slots[at].ends, entry.amount)
      slots[at].has_changed = true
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
for _, slot in ipairs(slots) do
  if slot.has_changed then
    local sum, last = spent(slot)
    redis.call('EXPIREAT', KEYS[slot.parts], string.format('%.0f', math.max(now, last) + grace))
    rank(slot, sum)
  end
end
remember(posted, ARGV[4])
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
