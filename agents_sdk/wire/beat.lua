-- Applies one chunk of a holder's beat.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  the chunk, as JSON: {v, holder, number, after, hello?, clock?, items}
--
-- Returns {'ok', watch clock, commands}    applied now, or before
--         {'resend', number, runs, open}   it does not follow what is stored: replace everything
--
-- A chunk in another version of the protocol is an error.

local VERSION = 1
local COMMANDS_MAX = 250
local REPORTS_MAX = 100000
local ENDED_MAX = 10000
local SNAPSHOT_BYTES_MAX = 128 * 1024 * 1024
local SNAPSHOTS_MAX = 20000
local UNWATCHED_HOLDERS_MAX = 50000
local UNWATCHED_SECONDS_MAX = 24 * 3600

local meta = KEYS[1]
local prefix = string.sub(meta, 1, -5)
local chunk = cjson.decode(ARGV[1])
if chunk.v ~= VERSION then return redis.error_reply('this script takes protocol version ' .. VERSION) end

local id = chunk.holder
local holder, runs, leases = prefix .. 'holder:' .. id, prefix .. 'runs:' .. id, prefix .. 'leases:' .. id
local inbox = prefix .. 'inbox:' .. id
local watch_clock = tonumber(redis.call('HGET', meta, 'clock')) or 0
local stored = tonumber(redis.call('HGET', holder, 'number')) or 0

local function accepted()
  return {'ok', watch_clock, redis.call('HRANDFIELD', inbox, COMMANDS_MAX, 'WITHVALUES')}
end

if chunk.number <= stored then return accepted() end
if chunk.after ~= stored or (stored == 0 and not chunk.hello) then
  return {'resend', stored, redis.call('HKEYS', runs), redis.call('HGETALL', prefix .. 'open:' .. id)}
end

-- A full Redis refuses a script only at its first write, and only if that write can take memory.
redis.call('HSET', holder, 'number', chunk.number)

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
  if not record then return end
  local entry = index_entry(record, owner, run)
  if entry then redis.call('ZREM', prefix .. 'sessions', entry) end
  redis.call('HDEL', prefix .. 'runs:' .. owner, run)
  redis.call('ZREM', prefix .. 'leases:' .. owner, run)
  set_waits(owner .. '-' .. run, nil)
end

local wake, ended = false, false
local apply = {}

function apply.renew(run, deadline)
  if deadline == cjson.null then
    redis.call('ZREM', leases, run)
  else
    redis.call('ZADD', leases, deadline, run)
  end
end

function apply.run(run, deadline, record)
  if redis.call('HSET', runs, run, record) == 1 then
    local entry = index_entry(record, id, run)
    if entry then redis.call('ZADD', prefix .. 'sessions', 0, entry) end
  end
  apply.renew(run, deadline)
end

function apply.waits(run, waits)
  set_waits(id .. '-' .. run, waits ~= cjson.null and waits)
end

function apply.close(run)
  remove_run(id, run)
end

function apply.ended(session_id)
  redis.call('ZADD', prefix .. 'ended', watch_clock, session_id)
  ended = true
end

function apply.ack(command_id)
  redis.call('HDEL', inbox, command_id)
end

function apply.report(report, snapshot_id, snapshot)
  if snapshot and redis.call('HSETNX', prefix .. 'snapshots', snapshot_id, snapshot) == 1 then
    local count = redis.call('RPUSH', prefix .. 'snapshot-order', snapshot_id)
    local bytes = redis.call('HINCRBY', meta, 'snapshotBytes', #snapshot)
    while count > SNAPSHOTS_MAX or (bytes > SNAPSHOT_BYTES_MAX and count > 1) do
      local oldest = redis.call('LPOP', prefix .. 'snapshot-order')
      local size = redis.call('HSTRLEN', prefix .. 'snapshots', oldest)
      redis.call('HDEL', prefix .. 'snapshots', oldest)
      count, bytes = count - 1, redis.call('HINCRBY', meta, 'snapshotBytes', 0 - size)
    end
  end
  local about = redis.call('HGET', holder, 'about')
  redis.call('XADD', prefix .. 'reports', '*', 'holder', id, 'about', about, 'report', report)
  local dropped = redis.call('XTRIM', prefix .. 'reports', 'MAXLEN', REPORTS_MAX)
  if dropped > 0 then redis.call('HINCRBY', meta, 'reportsDropped', dropped) end
  wake = true
end

if chunk.hello then
  redis.call('HSET', holder, 'v', VERSION, 'leaseMs', chunk.hello.leaseMs, 'about', cjson.encode(chunk.hello))
end
for _, item in ipairs(chunk.items) do
  -- A kind of item from a later release is skipped.
  if apply[item[1]] then apply[item[1]](item[2], item[3], item[4]) end
end
if ended then redis.call('ZREMRANGEBYRANK', prefix .. 'ended', 0, -ENDED_MAX - 1) end

-- Only the last chunk carries the clock: until then, a renewal may still be on its way.
if chunk.clock then
  redis.call('HSET', holder, 'clock', chunk.clock)
  if redis.call('ZRANGEBYSCORE', leases, '-inf', chunk.clock, 'LIMIT', 0, 1)[1] then
    redis.call('SADD', prefix .. 'due', id)
    wake = true
  end
end

-- The holder was heard. The daemon's next ticks give it a new deadline for silence.
local now = tonumber(redis.call('TIME')[1])
redis.call('ZADD', prefix .. 'heard', now, id)
redis.call('ZREM', prefix .. 'silence', id)
redis.call('HDEL', holder, 'silentAt', 'cursor')

-- While no daemon empties `heard`, dead holders would pile up in it, so the living clear them away.
-- The wall clock may mislead here, but a live holder that is cleared just sends everything again.
local oldest = redis.call('ZRANGE', prefix .. 'heard', 0, 0, 'WITHSCORES')
if oldest[1] ~= id and (now - tonumber(oldest[2]) > UNWATCHED_SECONDS_MAX
    or redis.call('ZCARD', prefix .. 'heard') > UNWATCHED_HOLDERS_MAX) then
  local dead = oldest[1]
  redis.call('HSET', prefix .. 'holder:' .. dead, 'number', 0)
  for _, run in ipairs(redis.call('HRANDFIELD', prefix .. 'runs:' .. dead, 250)) do
    remove_run(dead, run)
  end
  if redis.call('EXISTS', prefix .. 'runs:' .. dead) == 0 then
    redis.call('ZREM', prefix .. 'heard', dead)
    redis.call('SREM', prefix .. 'due', dead)
    redis.call('HINCRBY', meta, 'holdersDropped', 1)
    if redis.call('EXISTS', prefix .. 'open:' .. dead) == 1 then
      -- Only a daemon can end its open incidents.
      redis.call('ZADD', prefix .. 'silence', watch_clock, dead)
    else
      redis.call('DEL', prefix .. 'holder:' .. dead, prefix .. 'inbox:' .. dead, prefix .. 'bell:' .. dead)
    end
  end
end

if wake and redis.call('LLEN', prefix .. 'wake') == 0 then redis.call('RPUSH', prefix .. 'wake', 1) end
return accepted()
