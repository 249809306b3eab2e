-- Applies one chunk of a holder's beat. README.md describes it for the authors of clients.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  the chunk, as JSON: {v, holder, number, after, hello?, clock?, policy?, inbox?, items}
--
-- Returns {'ok', watch clock, commands, observe, policy?}  applied now, or before
--         {'resend', number, runs, open, inbox}            not applied: replace everything
--
-- A malformed chunk, or one in another version of the protocol, is an error and changes nothing.

local VERSION = 1
local ITEMS_MAX = 1000
local TEXT_BYTES_MAX = 8 * 1024 * 1024
local HELLO_BYTES_MAX = 4096
local LEASE_MS_MAX = 24 * 3600 * 1000
local COMMANDS_MAX = 250
local REPORTS_MAX = 100000
local ENDED_MAX = 10000
local SNAPSHOT_BYTES_MAX = 128 * 1024 * 1024
local SNAPSHOTS_MAX = 20000
local HISTOGRAMS_MAX = 5000
local BUCKET_MAX = 127
local UNWATCHED_HOLDERS_MAX = 50000
local UNWATCHED_SECONDS_MAX = 24 * 3600
local OBSERVED_SECONDS_MAX = 10

local function is_integer(value)
  return type(value) == 'number' and value % 1 == 0 and value <= 2 ^ 53 and value >= -2 ^ 53
end
local function is_token(value)
  return type(value) == 'string' and #value <= 64 and string.find(value, '^[0-9A-Za-z]+$')
end
local function is_text(value) return type(value) == 'string' and #value <= TEXT_BYTES_MAX end
local function is_deadline(value) return value == cjson.null or is_integer(value) end

local function are_counts(counts)
  if type(counts) ~= 'table' then return false end
  for bucket, count in pairs(counts) do
    if not (type(bucket) == 'string' and string.find(bucket, '^%d%d?%d?$') and tonumber(bucket) <= BUCKET_MAX
        and is_integer(count) and count > 0 and count < 2 ^ 31) then return false end
  end
  return true
end

local is_valid = {
  run = function(run, deadline, record) return is_token(run) and is_deadline(deadline) and is_text(record) end,
  renew = function(run, deadline) return is_token(run) and is_deadline(deadline) end,
  waits = function(run, waits) return is_token(run) and (waits == cjson.null or is_text(waits)) end,
  close = is_token,
  ended = function(session_id) return is_text(session_id) and #session_id <= 256 end,
  ack = is_text,
  samples = function(measure, step, counts)
    return is_token(measure) and (step == cjson.null or (is_text(step) and #step <= 2048)) and are_counts(counts)
  end,
  report = function(report, snapshot_id, snapshot)
    return is_text(report) and (snapshot_id == nil or (is_token(snapshot_id) and is_text(snapshot)))
  end,
}

local function flaw_of(chunk)
  if type(chunk) ~= 'table' then return 'it is not a JSON object' end
  if chunk.v ~= VERSION then return 'this script takes protocol version ' .. VERSION end
  if not is_token(chunk.holder) then return '`holder` is not 1 to 64 letters and digits' end
  if not (is_integer(chunk.number) and is_integer(chunk.after) and chunk.number > math.max(chunk.after, 0)) then
    return '`number` is not a whole number above 0 and above `after`'
  end
  if chunk.clock ~= nil and not is_integer(chunk.clock) then return '`clock` is not whole milliseconds' end
  if chunk.hello ~= nil then
    local lease = type(chunk.hello) == 'table' and chunk.hello.leaseMs
    if not (is_integer(lease) and lease >= 0 and lease <= LEASE_MS_MAX) then
      return '`hello.leaseMs` is not a whole number from 0 to ' .. LEASE_MS_MAX
    end
    local ok, about = pcall(cjson.encode, chunk.hello)
    if not ok or #about > HELLO_BYTES_MAX then return '`hello` is not JSON of up to ' .. HELLO_BYTES_MAX .. ' bytes' end
  end
  local items = chunk.items
  if type(items) ~= 'table' or #items > ITEMS_MAX or (#items == 0 and next(items)) then
    return '`items` is not a list of up to ' .. ITEMS_MAX
  end
  for i, item in ipairs(items) do
    if type(item) ~= 'table' or type(item[1]) ~= 'string' then return 'item ' .. i .. ' has no kind' end
    local check = is_valid[item[1]]
    if check and not check(item[2], item[3], item[4]) then return 'item ' .. i .. ' is not a valid `' .. item[1] .. '`' end
  end
end

local is_json, chunk = pcall(cjson.decode, ARGV[1])
local flaw = flaw_of(is_json and chunk)
if flaw then return redis.error_reply('BADCHUNK nothing was applied: ' .. flaw) end

local meta, id = KEYS[1], chunk.holder
local prefix = string.sub(meta, 1, -5)
local holder, runs, leases = prefix .. 'holder:' .. id, prefix .. 'runs:' .. id, prefix .. 'leases:' .. id
local inbox, open = prefix .. 'inbox:' .. id, prefix .. 'open:' .. id

-- Whatever overwrote one of the holder's keys, the holder can send it all again.
for key, kind in pairs({[holder] = 'hash', [runs] = 'hash', [leases] = 'zset', [inbox] = 'hash', [open] = 'hash',
    [prefix .. 'bell:' .. id] = 'list'}) do
  local found = redis.call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then
    redis.call('UNLINK', key, leases)
    redis.pcall('HDEL', holder, 'number')
    redis.call('HINCRBY', meta, 'keysDropped', 1)
  end
end

local shared, time = redis.call('HMGET', meta, 'clock', 'observedAt', 'policyDigest'), redis.call('TIME')
local watch_clock, now = tonumber(shared[1]) or 0, tonumber(time[1])
-- A daemon's `observe` outlasts its restart, but one that is gone must not turn budgets off for ever.
local observe = math.abs(now - (tonumber(shared[2]) or 0) / 1000) <= OBSERVED_SECONDS_MAX and 1 or 0
local state = redis.call('HMGET', holder, 'number', 'lostReport')
local stored = is_integer(tonumber(state[1])) and tonumber(state[1]) or 0

local function accepted()
  local policy = chunk.policy and shared[3] and shared[3] ~= chunk.policy and redis.call('HGET', meta, 'policy')
  local commands = chunk.inbox ~= false and redis.call('HRANDFIELD', inbox, COMMANDS_MAX, 'WITHVALUES') or {}
  return {'ok', watch_clock, commands, observe, policy or nil}
end

if chunk.number <= stored then return accepted() end
-- A dropped report may have been an outcome. Once there is room, a replacement brings it again.
if state[2] and redis.call('XLEN', prefix .. 'reports') <= REPORTS_MAX / 2 then
  redis.call('HSET', holder, 'number', 0)
  redis.call('HDEL', holder, 'lostReport')
  stored = 0
end
if chunk.after ~= stored or (stored == 0 and not chunk.hello) then
  return {'resend', stored, redis.call('HKEYS', runs), redis.call('HGETALL', open), redis.call('HKEYS', inbox)}
end

-- Redis does not undo a script that fails. The number comes last, so that after a failure half way
-- the holder is asked for everything, and no later clock passes a lease that was never renewed.
-- Also, a full Redis refuses a script only at its first write, and only if that can take memory.
redis.call('HSET', holder, 'number', 0)

-- The holder was heard. The daemon's next ticks give it a new deadline for silence.
redis.call('ZADD', prefix .. 'heard', now, id)
redis.call('ZREM', prefix .. 'silence', id)
redis.call('HDEL', holder, 'silentAt', 'cursor')

-- Byte 255 is in no UTF-8 text, so no session id can pose as the start of another's entry.
local function index_entry(record, owner, run)
  local ok, fields = pcall(cjson.decode, record)
  if not (ok and type(fields) == 'table' and type(fields.id) == 'string') then return nil end
  return fields.id .. '\255' .. owner .. '-' .. run
end

local function set_waits(run_id, waits)
  if waits then
    local order = redis.call('HINCRBY', meta, 'waitsVersion', 1)
    redis.call('HSET', prefix .. 'waits', run_id, order .. ' ' .. waits)
  elseif redis.call('HDEL', prefix .. 'waits', run_id) == 1 then
    redis.call('HINCRBY', meta, 'waitsVersion', 1)
  end
end

local function remove_run(owner, run)
  local record = redis.call('HGET', prefix .. 'runs:' .. owner, run)
  local entry = record and index_entry(record, owner, run)
  if entry then redis.call('ZREM', prefix .. 'sessions', entry) end
  redis.call('HDEL', prefix .. 'runs:' .. owner, run)
  redis.call('ZREM', prefix .. 'leases:' .. owner, run)
  set_waits(owner .. '-' .. run, nil)
end

local function keep_snapshot(snapshot_id, snapshot)
  if redis.call('HSETNX', prefix .. 'snapshots', snapshot_id, snapshot) == 0 then return end
  local count = redis.call('RPUSH', prefix .. 'snapshot-order', snapshot_id)
  local bytes = redis.call('HINCRBY', meta, 'snapshotBytes', #snapshot)
  while count > SNAPSHOTS_MAX or (bytes > SNAPSHOT_BYTES_MAX and count > 1) do
    local oldest = redis.call('LPOP', prefix .. 'snapshot-order')
    local size = redis.call('HSTRLEN', prefix .. 'snapshots', oldest)
    redis.call('HDEL', prefix .. 'snapshots', oldest)
    count, bytes = count - 1, redis.call('HINCRBY', meta, 'snapshotBytes', 0 - size)
  end
  -- Snapshots that someone else deleted must not count for ever.
  if count == 1 then redis.call('HSET', meta, 'snapshotBytes', #snapshot) end
end

local function drop_oldest_report()
  local oldest = redis.call('XRANGE', prefix .. 'reports', '-', '+', 'COUNT', 1)[1]
  local owner = prefix .. 'holder:' .. oldest[2][2]
  if redis.call('TYPE', owner).ok == 'hash' then redis.call('HSET', owner, 'lostReport', 1) end
  redis.call('XTRIM', prefix .. 'reports', 'MAXLEN', redis.call('XLEN', prefix .. 'reports') - 1)
  redis.call('HINCRBY', meta, 'reportsDropped', 1)
end

local function add_samples(measure, step, counts)
  local service = cjson.decode(redis.call('HGET', holder, 'about')).service
  local series = cjson.encode({type(service) == 'string' and service or cjson.null, measure, step})
  local index, name = prefix .. 'histograms', redis.sha1hex(series)
  if redis.call('ZADD', index, now, name) == 1 then
    redis.call('HSET', prefix .. 'histogram:' .. name, 'v', VERSION, 'series', series)
  end
  for bucket, count in pairs(counts) do redis.call('HINCRBY', prefix .. 'histogram:' .. name, bucket, count) end
  if redis.call('ZCARD', index) > HISTOGRAMS_MAX then
    local stalest = redis.call('ZRANGE', index, 0, 0)[1]
    redis.call('ZREM', index, stalest)
    redis.call('UNLINK', prefix .. 'histogram:' .. stalest)
  end
end

local wake = false
local apply = {}

-- A call costs far more than an argument does, so items are gathered and then written together.
local function call_with(command, key, arguments)
  return arguments[1] and redis.call(command, key, unpack(arguments))
end
local function add(list, first, second)
  local count = #list
  list[count + 1], list[count + 2] = first, second
end

local acks, ended = {}, {}
-- The runs whose items are gathered, in order, and the one item for each.
local gathered, item_of = {}, {}

local function write_runs()
  if not gathered[1] then return end
  local records, deadlines, entries = {}, {}, {}
  local closed, unleased, unlisted, unwaiting = {}, {}, {}, {}
  for i, old in ipairs(call_with('HMGET', runs, gathered)) do
    local run = gathered[i]
    local kind, _, deadline, record = unpack(item_of[run], 1, 4)
    if kind == 'run' then
      add(records, run, record)
      local entry = not old and index_entry(record, id, run)
      if entry then add(entries, '0', entry) end
    elseif kind == 'close' then
      add(closed, run)
      add(unwaiting, id .. '-' .. run)
      add(unlisted, old and index_entry(old, id, run) or nil)
    end
    if kind == 'close' or deadline == cjson.null then
      add(unleased, run)
    elseif old or kind == 'run' then
      -- Nothing is kept about a run that has no record, since nothing would clear it away.
      add(deadlines, deadline, run)
    end
  end
  call_with('HSET', runs, records)
  call_with('ZADD', prefix .. 'sessions', entries)
  call_with('ZADD', leases, deadlines)
  call_with('ZREM', prefix .. 'sessions', unlisted)
  call_with('HDEL', runs, closed)
  call_with('ZREM', leases, unleased)
  if (call_with('HDEL', prefix .. 'waits', unwaiting) or 0) > 0 then redis.call('HINCRBY', meta, 'waitsVersion', 1) end
  gathered, item_of = {}, {}
end

local function gather(item)
  local run = item[2]
  if item_of[run] then write_runs() end
  gathered[#gathered + 1], item_of[run] = run, item
end
apply.run, apply.renew, apply.close = gather, gather, gather

function apply.waits(item)
  local run, waits = item[2], item[3]
  if item_of[run] then write_runs() end
  set_waits(id .. '-' .. run, waits ~= cjson.null and redis.call('HEXISTS', runs, run) == 1 and waits)
end

function apply.ended(item) add(ended, watch_clock, item[2]) end

function apply.ack(item) add(acks, item[2]) end

-- Statistics must never cost a beat.
function apply.samples(item) pcall(add_samples, item[2], item[3], item[4]) end

local reports, version, about, report_count = prefix .. 'reports', tostring(VERSION), nil, nil
function apply.report(item)
  if item[3] then keep_snapshot(item[3], item[4]) end
  about = about or redis.call('HGET', holder, 'about') or '{}'
  report_count = (report_count or redis.call('XLEN', reports)) + 1
  redis.call('XADD', reports, '*', 'holder', id, 'v', version, 'about', about, 'report', item[2])
  if report_count > REPORTS_MAX then drop_oldest_report() end
  wake = true
end

if chunk.hello then
  redis.call('HSET', holder, 'v', VERSION, 'leaseMs', chunk.hello.leaseMs, 'about', cjson.encode(chunk.hello))
end
for _, item in ipairs(chunk.items) do
  -- A kind of item from a later release is skipped.
  if apply[item[1]] then apply[item[1]](item) end
end
write_runs()
call_with('HDEL', inbox, acks)
if call_with('ZADD', prefix .. 'ended', ended) then redis.call('ZREMRANGEBYRANK', prefix .. 'ended', 0, -ENDED_MAX - 1) end

-- Only the last chunk carries the clock: until then, a renewal may still be on its way.
if chunk.clock then
  redis.call('HSET', holder, 'clock', chunk.clock, 'clockAt', now * 1000 + math.floor(time[2] / 1000))
  if redis.call('ZRANGEBYSCORE', leases, '-inf', chunk.clock, 'LIMIT', 0, 1)[1] then
    redis.call('SADD', prefix .. 'due', id)
    wake = true
  end
end
if wake and redis.call('LLEN', prefix .. 'wake') == 0 then redis.call('RPUSH', prefix .. 'wake', 1) end
redis.call('HSET', holder, 'number', chunk.number)

-- Returns whether nothing is left of its runs.
local function empty(dead)
  redis.call('HSET', prefix .. 'holder:' .. dead, 'number', 0)
  local some = redis.call('HRANDFIELD', prefix .. 'runs:' .. dead, math.max(#chunk.items, 250))
  for _, run in ipairs(some) do remove_run(dead, run) end
  if redis.call('EXISTS', prefix .. 'runs:' .. dead) == 1 then return false end
  -- One that had closed all its runs is no loss.
  if #some > 0 then redis.call('HINCRBY', meta, 'holdersDropped', 1) end
  return true
end

-- While no daemon empties `heard`, dead holders would pile up in it, so the living clear them away.
-- The wall clock may mislead here, but a live holder that is cleared just sends everything again.
local oldest = redis.call('ZRANGE', prefix .. 'heard', 0, 1, 'WITHSCORES')
local dead, heard_at = oldest[1], oldest[2]
if dead == id then dead, heard_at = oldest[3], oldest[4] end
if dead and (now - tonumber(heard_at) > UNWATCHED_SECONDS_MAX
    or redis.call('ZCARD', prefix .. 'heard') > UNWATCHED_HOLDERS_MAX) then
  local ok, is_empty = pcall(empty, dead)
  if is_empty or not ok then
    redis.call('ZREM', prefix .. 'heard', dead)
    redis.call('SREM', prefix .. 'due', dead)
    for _, kind in ipairs({'holder:', 'runs:', 'leases:', 'inbox:', 'bell:'}) do
      redis.call('UNLINK', prefix .. kind .. dead)
    end
    -- Only a daemon can end its open incidents.
    if redis.call('EXISTS', prefix .. 'open:' .. dead) == 1 then redis.call('ZADD', prefix .. 'silence', watch_clock, dead) end
  end
end
return accepted()
