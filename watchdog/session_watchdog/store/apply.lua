-- Applies changes: opens incidents, appends events, and sends commands. A change takes effect only
-- if its guard still holds, and an incident gets each type of event once.
--
-- ARGV[2]  MessagePack list of {subject?, type?, head?, base?, opening?, final?, export?, command?, later?,
--          silence?}
-- ARGV[3]  JSON: {session_lost, session_ended, session_aborted}, the heads of those events
-- ARGV[4]  JSON list of each change's guard: its name, then its arguments
--
-- Returns {'not_leader'}, or {'ok', packed {for each change: its subject if it appended an event},
--                          {{the change's guard, or the key, that met an error; its text}, ...}}

local EXPORTS_MAX = 100000
local HELD_BACK_MAX = 100000
local OPEN_A_HOLDER_MAX = 250000

if not leads() then return {'not_leader'} end
local guards = {}

local clock_of = once(function(id) return redis.call('HGET', prefix .. 'holder:' .. id, 'clock') end)

local function is_overdue(holder, run)
  -- No run is judged twice in one batch, so the removals that wait do not matter here.
  local deadline = redis.call('ZSCORE', prefix .. 'leases:' .. holder, run)
  local clock = clock_of(holder)
  return deadline and clock and tonumber(deadline) <= tonumber(clock)
end

-- A lease that has been judged leaves the set. Its holder files it again when anything changes.
function guards.overdue(holder, run, digest)
  local record = redis.call('HGET', prefix .. 'runs:' .. holder, run) or ''
  if not is_overdue(holder, run) or redis.sha1hex(record) ~= digest then return false end
  write('ZREM', prefix .. 'leases:' .. holder, run)
  return true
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
  write('ZREM', prefix .. 'export-order', subject)
  return call('HDEL', prefix .. 'exports', subject) == 1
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

-- Only a client that never reports its outcomes reaches this limit.
local function make_room_for_incident(holder)
  if is_hash_full(prefix .. 'open:' .. holder, OPEN_A_HOLDER_MAX) then
    local other = call('HRANDFIELD', prefix .. 'open:' .. holder, 1, 'WITHVALUES')
    give_up(holder, other[1], other[2], cjson.decode(ARGV[3]))
  end
end

local VERSION_TEXT = tostring(VERSION)

-- `...` is more fields and values to store in it.
local function open_incident(id, base, opening, ...)
  redis.call('HSET', prefix .. 'incident:' .. id, 'v', VERSION_TEXT, 'base', base, 'holder', opening.holder,
    'time', opening.time, 'summary', opening.summary, ...)
  write('ZADD', prefix .. 'incidents', string.format('%d', add_to('incidents', 1)), id)
  write('HSET', prefix .. 'open:' .. opening.holder, id, opening.run)
  -- A holder that is gone will never end it, so the scan for silence must.
  if not has_holder(opening.holder) then
    redis.call('ZADD', prefix .. 'silence', watch_clock(), opening.holder)
  end
end

local function bound_exports(order)
  local excess = redis.call('ZCARD', order) - EXPORTS_MAX
  if excess <= 0 then return end
  for _, id in ipairs(redis.call('ZRANGE', order, 0, excess - 1)) do guards.export(id) end
  redis.call('HINCRBY', meta, 'reportsDropped', excess)
end

local function queue_export(id, base)
  write('HSET', prefix .. 'exports', id, base)
  write('ZADD', prefix .. 'export-order', meta_field('clock') or '0', id, bound_exports)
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

-- Returns the subject, if it appended an event.
local function apply(change, guard)
  local id = change.subject
  if not guards[guard[1]](guard[2], guard[3], guard[4]) or not id then return end
  local incident, field = prefix .. 'incident:' .. id, 'event:' .. (change.type or '')
  local stored = redis.call('HMGET', incident, 'base', 'outcome', 'holder', field)
  while stored[2] == 'session_lost' and (guard[1] == 'overdue' or guard[1] == 'waits') do
    id = renamed(change, id, string.sub(redis.sha1hex(id), 1, 20)).subject
    incident = prefix .. 'incident:' .. id
    stored = redis.call('HMGET', incident, 'base', 'outcome', 'holder', field)
  end
  local stored_base, outcome, holder, repeated = stored[1], stored[2], stored[3], stored[4]
  -- After the final event, only news of the snapshot may follow.
  if repeated or (outcome and (change.opening or change.final)) then return end
  local base, head, opening = stored_base or change.base, change.head, not stored_base and change.opening
  if not base then return end

  if opening then make_room_for_incident(opening.holder) end
  if head then
    local silence_id = change.silence and change.silence.id or stored_base and silence_of_incident(incident)
    append_event(id .. '.' .. change.type, head, base, silence_id)
  end
  if opening and head then
    open_incident(id, base, opening, field, head)
  elseif opening then
    open_incident(id, base, opening)
  elseif stored_base and head and not change.final then
    redis.call('HSET', incident, field, head)
  end
  if stored_base or opening then
    if change.silence and not outcome then mark_silenced(incident, change.silence) end
    if change.final then close_incident(id, opening and opening.holder or holder or '', change.type, head) end
  end
  if change.export then queue_export(id, base) end
  -- An abort may be delayed but never dropped, so at the bound it is the cap that gives way.
  if change.later and redis.call('RPUSH', prefix .. 'held-back', cjson.encode(change.later)) > HELD_BACK_MAX then
    release_oldest()
  end
  -- Last, so that a broken inbox cannot cost the alert.
  if change.command then send_command(change.command.holder, change.command.id, change.command.body) end
  return head and id
end

local changes, guard_of, appended, failures = cmsgpack.unpack(ARGV[2]), cjson.decode(ARGV[4]), {}, {}
local function note_failure(what, problem)
  failures[#failures + 1] = {what, type(problem) == 'table' and problem.err or problem}
end
in_batch(function()
  for i, change in ipairs(changes) do
    -- One change that meets a broken key must not hold up the rest.
    local ok, result = pcall(apply, change, guard_of[i])
    appended[i] = ok and result or ''
    if not ok then note_failure(guard_of[i][1], result) end
  end
end, function(key, problem) note_failure('key ' .. string.sub(key, #prefix + 1), problem) end)
return {'ok', packed(appended), failures}
