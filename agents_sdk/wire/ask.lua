-- Files an agent's requests for a person, and says how each stands. README.md describes it.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  JSON: {v, holder, about, after?, items}
--
-- Returns {{for each item: {state, by?, reason?}}, the next `after`, {ids settled since `after`}}
--
-- A malformed call, or one in another version of the protocol, is an error and changes nothing.

local VERSION = 1
local ITEMS_MAX = 250
local TEXT_BYTES_MAX = 1024 * 1024
local PENDING_MAX = 100000
local SETTLED_MAX = 20000
local REQUEST_BYTES_MAX = 128 * 1024 * 1024
local REPORTS_MAX = 100000

local function is_token(value)
  return type(value) == 'string' and #value <= 64 and string.find(value, '^[0-9A-Za-z]+$')
end
local function is_text(value) return type(value) == 'string' and #value <= TEXT_BYTES_MAX end
local function is_whole(value) return type(value) == 'number' and value % 1 == 0 and value >= 0 and value <= 2 ^ 52 end
local function is_left(value) return value == cjson.null or is_whole(value) end

local is_valid = {
  file = function(left, run, report, body) return is_left(left) and is_token(run) and is_text(report) and is_text(body) end,
  check = is_left,
  missed = is_token,
}

local function flaw_of(call)
  if type(call) ~= 'table' then return 'it is not a JSON object' end
  if call.v ~= VERSION then return 'this script takes protocol version ' .. VERSION end
  if not (is_token(call.holder) and is_text(call.about)) then return '`holder` or `about` is not valid' end
  if call.after ~= nil and not is_whole(call.after) then return '`after` is not a whole number' end
  if type(call.items) ~= 'table' or #call.items > ITEMS_MAX then return '`items` is not a list of up to ' .. ITEMS_MAX end
  for i, item in ipairs(call.items) do
    local check = type(item) == 'table' and is_token(item[2]) and is_valid[item[1]]
    if not (check and check(item[3], item[4], item[5], item[6])) then return 'item ' .. i .. ' is not valid' end
  end
end

local is_json, call = pcall(cjson.decode, ARGV[1])
local flaw = flaw_of(is_json and call)
if flaw then return redis.error_reply('BADCHUNK nothing was applied: ' .. flaw) end

local meta = KEYS[1]
local prefix = string.sub(meta, 1, -5)
local pending, due, settled = prefix .. 'requests-pending', prefix .. 'requests-due', prefix .. 'requests-settled'
local watch_clock = tonumber(redis.call('HGET', meta, 'clock')) or 0

local function key_of(id) return prefix .. 'request:' .. id end
local function is_filed(id) return redis.call('TYPE', key_of(id)).ok == 'hash' end
local function last_of(order) return tonumber(redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2]) or 0 end
local function bytes_held() return tonumber(redis.call('HGET', meta, 'requestBytes')) or 0 end

local function announce(holder, about, report)
  if redis.call('XLEN', prefix .. 'reports') >= REPORTS_MAX then return redis.call('HINCRBY', meta, 'reportsDropped', 1) end
  redis.call('XADD', prefix .. 'reports', '*', 'holder', holder, 'v', VERSION, 'about', about, 'report', report)
  if redis.call('LLEN', prefix .. 'wake') == 0 then redis.call('RPUSH', prefix .. 'wake', 1) end
end

local function expire(id)
  redis.call('ZREM', pending, id)
  redis.call('ZREM', due, id)
  if not is_filed(id) then return end
  redis.call('ZADD', settled, 'NX', last_of(settled) + 1, id)
  local holder, about, report = unpack(redis.call('HMGET', key_of(id), 'holder', 'about', 'report'))
  if redis.call('HSETNX', key_of(id), 'outcome', 'expired') == 1 and holder and about and report then
    announce(holder, about, '{"outcome":"expired",' .. string.sub(report, 2))
  end
end

-- Returns whether there was one.
local function forget_oldest()
  local id = redis.call('ZRANGE', settled, 0, 0)[1]
  if not id then return false end
  redis.call('HINCRBY', meta, 'requestBytes', 0 - (tonumber(redis.pcall('HGET', key_of(id), 'bytes')) or 0))
  redis.call('UNLINK', key_of(id))
  redis.call('ZREM', settled, id)
  return true
end

local function make_room(bytes)
  -- Requests that someone else deleted must not count for ever.
  if redis.call('EXISTS', pending, settled) == 0 then redis.call('HSET', meta, 'requestBytes', 0) end
  if redis.call('ZCARD', pending) >= PENDING_MAX then return false end
  while bytes_held() + bytes > REQUEST_BYTES_MAX do
    if not forget_oldest() then return false end
  end
  return true
end

local apply = {}

function apply.check(id, left)
  if not is_filed(id) then return {'missing'} end
  local version, outcome, by, reason = unpack(redis.call('HMGET', key_of(id), 'v', 'outcome', 'by', 'reason'))
  -- What a later version wrote is never taken for an answer.
  if tonumber(version) ~= VERSION then return {'pending'} end
  if outcome then
    redis.pcall('HSET', key_of(id), 'heard', 1)  -- It may now give way, if Redis is short of memory.
    return {outcome, by, reason}
  end
  -- The deadline only ever comes nearer, so a restart of the agent does not extend it.
  redis.call('ZADD', due, 'LT', left == cjson.null and '+inf' or watch_clock + left, id)
  if tonumber(redis.call('ZSCORE', due, id)) <= watch_clock then
    expire(id)
    return {'expired'}
  end
  if not redis.call('ZSCORE', pending, id) then redis.call('ZADD', pending, last_of(pending) + 1, id) end
  return {'pending'}
end

function apply.file(id, left, run, report, body)
  if not is_filed(id) then
    local bytes, now = #call.about + #report + #body, redis.call('TIME')
    if not make_room(bytes) then return {'full'} end
    -- First, since Redis does not undo a script that fails, and a second alert beats none.
    announce(call.holder, call.about, report)
    redis.call('UNLINK', key_of(id))
    redis.call('ZREM', settled, id)
    redis.call('HSET', key_of(id), 'v', VERSION, 'body', body, 'bytes', bytes, 'askedAt', now[1] * 1000 + math.floor(now[2] / 1000))
    redis.call('HINCRBY', meta, 'requestBytes', bytes)
  end
  redis.call('HSET', key_of(id), 'holder', call.holder, 'run', run, 'about', call.about, 'report', report)
  return apply.check(id, left)
end

-- The run gave up without having heard an answer, so the record must not say that one counted.
function apply.missed(id, run)
  if not is_filed(id) then return {'missing'} end
  local holder, asker, outcome = unpack(redis.call('HMGET', key_of(id), 'holder', 'run', 'outcome'))
  if holder == call.holder and asker == run and outcome ~= 'expired' then redis.call('HDEL', key_of(id), 'outcome') end
  return apply.check(id, 0)
end

-- The living clear away the requests of agents that never came back.
for _, id in ipairs(redis.call('ZRANGEBYSCORE', due, '-inf', watch_clock, 'LIMIT', 0, ITEMS_MAX)) do expire(id) end

local states = {}
for i, item in ipairs(call.items) do states[i] = apply[item[1]](item[2], item[3], item[4], item[5], item[6]) end
for _ = 1, math.min(redis.call('ZCARD', settled) - SETTLED_MAX, 2 * ITEMS_MAX) do forget_oldest() end

local after, ids = math.min(call.after or math.huge, last_of(settled)), {}
local news = redis.call('ZRANGEBYSCORE', settled, after + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, ITEMS_MAX)
for i = 1, #news, 2 do ids[#ids + 1], after = news[i], tonumber(news[i + 1]) end
return {states, after, ids}
