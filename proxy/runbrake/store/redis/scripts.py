"""The Redis store's Lua. Each script names all its keys, which share a hash slot, and all but NOTE may be run twice.

Lua's numbers are doubles, so amounts travel as text and Redis does the sums.
"""

# Each script does the work of the `Store` method of the same name. A record is stored as its token, a space and its
# data.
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

NOTE = """
for at, key in ipairs(KEYS) do
  redis.call('LPUSH', key, ARGV[at + 2])
  redis.call('LTRIM', key, 0, ARGV[1] - 1)
  redis.call('PEXPIREAT', key, ARGV[2])
end
"""

NOTES_UNDER = """
local found, limits = {}, cjson.decode(ARGV[1])
for at, key in ipairs(KEYS) do
  local values = redis.call('LRANGE', key, 0, limits[at] - 1)
  if values[1] then found[#found + 1] = {at, values} end
end
return found
"""

# `written` orders the rows by a count that only grows, and is what the readers' cursors follow. Each call also deletes
# some rows that have expired.
SUMMARISE = """
local rows, written, expiring = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local count = math.max(now, tonumber(redis.call('ZRANGE', written, -1, -1, 'WITHSCORES')[2] or 0))
for at = 1, #ARGV, 4 do
  local id, stored = ARGV[at], redis.call('HGET', rows, ARGV[at])
  if not stored or tonumber(string.match(stored, '^%S+')) <= tonumber(ARGV[at + 1]) then
    count = count + 1
    redis.call('HSET', rows, id, ARGV[at + 1] .. ' ' .. ARGV[at + 2] .. ' ' .. ARGV[at + 3])
    redis.call('ZADD', written, string.format('%.0f', count), id)
    redis.call('ZADD', expiring, ARGV[at + 2], id)
  end
end
local last = redis.call('ZRANGE', expiring, -1, -1, 'WITHSCORES')[2]
for _, id in ipairs(redis.call('ZRANGEBYSCORE', expiring, '-inf', time[1] .. '000', 'LIMIT', 0, #ARGV + 20)) do
  redis.call('HDEL', rows, id)
  redis.call('ZREM', written, id)
  redis.call('ZREM', expiring, id)
end
for _, key in ipairs(KEYS) do redis.call('PEXPIREAT', key, string.format('%.0f', last)) end
"""

SUMMARIES = """
local found, flat = {}, redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[2])
for at = 1, #flat, 2 do
  local stored = redis.call('HGET', KEYS[1], flat[at])
  if stored then found[#found + 1] = {flat[at], flat[at + 1], stored} end
end
return found
"""

ACCOUNTING_KEYS = ("used", "held", "expiries", "holds", "checks")

# The scripts of the shared budgets and the ledger all begin with these keys and functions.
_ACCOUNTING = """
local used, held, expiries, holds, checks = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local function release(key)
  local stored = redis.call('HGET', holds, key)
  if not stored then return end
  local hold = cjson.decode(stored)
  for _, counter in ipairs(hold.counters) do
    if redis.call('HEXISTS', held, counter) == 1 and redis.call('HINCRBY', held, counter, '-' .. hold.amount) == 0 then
      redis.call('HDEL', held, counter)
    end
  end
  redis.call('HDEL', holds, key)
  redis.call('ZREM', checks, key)
end
local function levels(counters)
  local found = {}
  for at, counter in ipairs(counters) do
    found[at] = {counter, redis.call('HGET', used, counter) or '0', redis.call('HGET', held, counter) or '0'}
  end
  return found
end
"""

# The keys after `checks` are the grants of each counter. All those of a plain counter end with its period.
LEVELS = (
    _ACCOUNTING
    + """
local found = levels(ARGV)
for at, level in ipairs(found) do level[4] = redis.call('HVALS', KEYS[5 + at]) end
return found
"""
)

COUNTERS = _ACCOUNTING + "return levels(redis.call('ZREVRANGE', expiries, 0, ARGV[1] - 1))"

RESERVE = (
    _ACCOUNTING
    + """
local key, hold = ARGV[1], cjson.decode(ARGV[2])
if redis.call('HEXISTS', holds, key) == 1 then return 1 end
for at, level in ipairs(levels(hold.counters)) do
  if level[2] + level[3] + hold.amount > tonumber(hold.limits[at]) then return 0 end
end
redis.call('HSET', holds, key, ARGV[2])
redis.call('ZADD', checks, ARGV[3], key)
for at, counter in ipairs(hold.counters) do
  redis.call('HINCRBY', held, counter, hold.amount)
  redis.call('ZADD', expiries, hold.expiries[at], counter)
end
return 1
"""
)

RELEASE = _ACCOUNTING + "release(ARGV[1])"

HOLDS_TO_CHECK = (
    _ACCOUNTING
    + """
local found = {}
for at, key in ipairs(redis.call('ZRANGEBYSCORE', checks, '-inf', ARGV[1], 'LIMIT', 0, ARGV[3])) do
  redis.call('ZADD', checks, ARGV[2], key)
  found[at] = {key, cjson.decode(redis.call('HGET', holds, key)).trajectory}
end
return found
"""
)

# The keys after `posted` are the days' ledgers, and `entry.day` is the place of one in KEYS.
POST = (
    _ACCOUNTING
    + """
local posted = KEYS[6]
for _, entry in ipairs(cjson.decode(ARGV[1])) do
  release(entry.releases)
  if redis.call('SADD', posted, entry.id) == 1 then
    for field, amount in pairs(entry.fields) do redis.call('HINCRBY', KEYS[entry.day], field, amount) end
    redis.call('PEXPIREAT', KEYS[entry.day], entry.day_expires)
    for counter, expiry in pairs(entry.counters) do
      redis.call('HINCRBY', used, counter, entry.cost)
      redis.call('ZADD', expiries, expiry, counter)
    end
  end
end
redis.call('PEXPIREAT', posted, ARGV[2])
"""
)

PRUNE = (
    _ACCOUNTING
    + """
for _, counter in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', ARGV[1], 'LIMIT', 0, 500)) do
  redis.call('HDEL', used, counter)
  redis.call('HDEL', held, counter)
  redis.call('ZREM', expiries, counter)
end
"""
)

# The scripts below do the work of `Quotas`. Those that write are given the time and the size of a board first. In a
# slot, `parts` and `board` are places in KEYS.
_QUOTAS = (
    _ACCOUNTING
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
    _ACCOUNTING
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
