-- Applies changes: opens incidents, appends events, and sends commands. A change takes effect only
-- if its guard still holds, and an incident gets each type of event once.
--
-- ARGV[2]  JSON list of {subject?, type?, head?, base?, opening?, final?, export?, command?, later?,
--          silence?}
-- ARGV[3]  JSON: {session_lost, session_ended, session_aborted}, the heads of those events
-- ARGV[4]  JSON list of each change's guard: its name, then its arguments
--
-- Returns {'not_leader'}, or {'ok', {for each change: its subject if it appended an event, 0 if not,
-- or {the text of an error}}}

local EXPORTS_MAX = 100000
local HELD_BACK_MAX = 100000
local OPEN_A_HOLDER_MAX = 250000

if not leads() then return {'not_leader'} end
local guards = {}

local clock_of = once(function(id) return redis.call('HGET', prefix .. 'holder:' .. id, 'clock') end)

local function is_overdue(holder, run)
  local deadline = redis.call('ZSCORE', prefix .. 'leases:' .. holder, run)
  local clock = clock_of(holder)
  return deadline and clock and tonumber(deadline) <= tonumber(clock)
end

-- A lease that has been judged leaves the set. Its holder files it again when anything changes.
function guards.overdue(holder, run, digest)
  local record = redis.call('HGET', prefix .. 'runs:' .. holder, run) or ''
  if not is_overdue(holder, run) or redis.sha1hex(record) ~= digest then return false end
  return redis.call('ZREM', prefix .. 'leases:' .. holder, run) == 1
end

function guards.silent(holder, run)
  return is_silent(holder) and redis.call('HEXISTS', prefix .. 'runs:' .. holder, run) == 1 and not aborted_runs(holder)[run]
end

-- Its process was told to stop, and is gone. Should it be back after all, it sends everything again.
function guards.stopped(holder, run)
  if not guards.silent(holder, run) then return false end
  remove_run(holder, run)
  redis.call('HSET', prefix .. 'holder:' .. holder, 'number', 0)
  return true
end

-- Notes how far the verdicts on a silent holder have come. After the last, it has time to return.
function guards.scanned(holder, cursor, wait_ms)
  if not is_silent(holder) then return false end
  if cursor == '0' then
    redis.call('HSET', prefix .. 'holder:' .. holder, 'silentAt', watch_clock())
    redis.call('ZADD', prefix .. 'silence', watch_clock() + wait_ms, holder)
  else
    redis.call('HSET', prefix .. 'holder:' .. holder, 'cursor', cursor)
  end
  return true
end

function guards.waits(entries)
  for run_id, digest in pairs(entries) do
    if redis.sha1hex(redis.call('HGET', prefix .. 'waits', run_id) or '') ~= digest then return false end
  end
  return true
end

function guards.report(id)
  return redis.call('XDEL', prefix .. 'reports', id) == 1
end

function guards.export(subject)
  redis.call('ZREM', prefix .. 'export-order', subject)
  return redis.call('HDEL', prefix .. 'exports', subject) == 1
end

function guards.dropped()
  return redis.call('HDEL', meta, 'eventsDropped', 'reportsDropped', 'holdersDropped', 'keysDropped') > 0
end

-- A warning has no incident to remember it, so the latest ones are remembered here.
function guards.unwarned(entries, subject)
  if not guards.waits(entries) or redis.call('ZADD', prefix .. 'warned', 'NX', watch_clock(), subject) == 0 then
    return false
  end
  redis.call('ZREMRANGEBYRANK', prefix .. 'warned', 0, -CLOSED_INCIDENTS_MAX - 1)
  return true
end

local function open_incident(id, base, opening)
  -- Only a client that never reports its outcomes reaches this limit.
  if is_hash_full(prefix .. 'open:' .. opening.holder, OPEN_A_HOLDER_MAX) then
    local other = redis.call('HRANDFIELD', prefix .. 'open:' .. opening.holder, 1, 'WITHVALUES')
    give_up(opening.holder, other[1], other[2], cjson.decode(ARGV[3]))
  end
  redis.call('HSET', prefix .. 'incident:' .. id, 'v', VERSION, 'base', base, 'holder', opening.holder,
    'time', opening.time, 'summary', opening.summary)
  redis.call('ZADD', prefix .. 'incidents', redis.call('HINCRBY', meta, 'incidents', 1), id)
  redis.call('HSET', prefix .. 'open:' .. opening.holder, id, opening.run)
  -- A holder that is gone will never end it, so the scan for silence must.
  if not has_holder(opening.holder) then
    redis.call('ZADD', prefix .. 'silence', watch_clock(), opening.holder)
  end
end

local function queue_export(id, base)
  redis.call('HSET', prefix .. 'exports', id, base)
  redis.call('ZADD', prefix .. 'export-order', 'NX', watch_clock(), id)
  if redis.call('ZCARD', prefix .. 'export-order') > EXPORTS_MAX then
    guards.export(redis.call('ZRANGE', prefix .. 'export-order', 0, 0)[1])
    redis.call('HINCRBY', meta, 'reportsDropped', 1)
  end
end

-- A process that was given up for lost may come back, still hung. Its verdict would pass for a
-- repeat and nobody would free it, so it gets a new incident, whose id derives from the old.
local function renamed(value, old, new)
  if type(value) == 'string' then return (string.gsub(value, old, new)) end
  if type(value) == 'table' then
    for key, each in pairs(value) do value[key] = renamed(each, old, new) end
  end
  return value
end

local function apply(change, guard)
  local id = change.subject
  if not guards[guard[1]](guard[2], guard[3], guard[4]) or not id then return 0 end
  local incident, field = prefix .. 'incident:' .. id, 'event:' .. (change.type or '')
  local stored_base, outcome, repeated = unpack(redis.call('HMGET', incident, 'base', 'outcome', field))
  while outcome == 'session_lost' and (guard[1] == 'overdue' or guard[1] == 'waits') do
    id = renamed(change, id, string.sub(redis.sha1hex(id), 1, 20)).subject
    incident = prefix .. 'incident:' .. id
    stored_base, outcome, repeated = unpack(redis.call('HMGET', incident, 'base', 'outcome', field))
  end
  -- After the final event, only news of the snapshot may follow.
  if repeated or (outcome and (change.opening or change.final)) then return 0 end
  if not stored_base and change.opening then
    open_incident(id, change.base, change.opening)
    stored_base = change.base
  end
  local base = stored_base or change.base
  if not base then return 0 end

  if change.silence and stored_base and not outcome then mark_silenced(incident, change.silence) end
  if change.export then queue_export(id, base) end
  -- An abort may be delayed but never dropped, so at the bound it is the cap that gives way.
  if change.later and redis.call('RPUSH', prefix .. 'held-back', cjson.encode(change.later)) > HELD_BACK_MAX then
    release_oldest()
  end
  if change.head then
    local silence_id = change.silence and change.silence.id or stored_base and silence_of_incident(incident)
    append_event(id .. '.' .. change.type, change.head, base, silence_id)
    if stored_base then redis.call('HSET', incident, field, change.head) end
    if stored_base and change.final then close_incident(id, change.type) end
  end
  -- Last, so that a broken inbox cannot cost the alert.
  if change.command then send_command(change.command.holder, change.command.id, change.command.body) end
  return change.head and id or 0
end

local appended, guard_of = {}, cjson.decode(ARGV[4])
for i, change in ipairs(cjson.decode(ARGV[2])) do
  -- One change that meets a broken key must not hold up the rest.
  local ok, result = pcall(apply, change, guard_of[i])
  appended[i] = ok and result or {type(result) == 'table' and result.err or result}
end
return {'ok', appended}
