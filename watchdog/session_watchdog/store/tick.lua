-- Advances the watch clock, and reads what is due. It judges nothing.
--
-- ARGV[2]  the watch clock as this daemon last set it
-- ARGV[3]  the new watch clock
-- ARGV[4]  the round trip of the tick before, in milliseconds
-- ARGV[5]  the most leases and runs to return, each
-- ARGV[6]  the most reports to return
-- ARGV[7]  1 if the policy is to observe only
-- ARGV[8]  the policy as JSON, or '' if it is stored already
--
-- Returns {'not_leader'}, or {'ok', overdue, silent, reports, waitsVersion, dropped, held back,
--                          seq, exports, broken, sent, 1 if Redis is full, silencesVersion}
--   overdue  {holder, {v, about, clock, ms since that beat}, packed {run, deadline, ...}, packed {record, ...}}
--   silent   {holder, {v, about, clock, number, silentAt, cursor, stopping}, deadline, next cursor, {run, record, ...}}
--   reports  packed {id, holder, v, about, report, ...}
--   broken   {the name of a key that could not be read, ...}

local HOLDERS_A_TICK_MAX = 1000
local ENDED_KEPT_MS = 10 * 60 * 1000
local REPORT_FIELDS = {'holder', 'v', 'about', 'report'}

local before, clock, round_trip, most = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local broken = repair()
local stored = watch_clock()
if stored < before or not leads() then return {'not_leader'} end

-- A full Redis takes no beats, so the clock stands still and nobody is judged. Reports are still read.
-- A standby tells by `fullTicks` that the leader lives.
if is_full then
  clock, most = stored, 0
  redis.call('HINCRBY', meta, 'fullTicks', 1)
end

-- A holder's lease counts from the tick that found its beat, plus that tick's round trip, which is
-- known only now. So it passes from `heard` through `noticed` to `silence`, and never ends early.
if clock > stored then
  redis.call('HSET', meta, 'clock', clock)
  for _, id in ipairs(redis.call('SPOP', prefix .. 'noticed', HOLDERS_A_TICK_MAX)) do
    if not redis.call('ZSCORE', prefix .. 'heard', id) then
      redis.call('ZADD', prefix .. 'silence', math.min(stored + round_trip, clock) + lease_of(id), id)
    end
  end
  local heard = redis.call('ZPOPMIN', prefix .. 'heard', HOLDERS_A_TICK_MAX)
  for i = 1, #heard, 2 do redis.call('SADD', prefix .. 'noticed', heard[i]) end
  redis.call('ZREMRANGEBYSCORE', prefix .. 'ended', '-inf', clock - ENDED_KEPT_MS)
end

-- A record that was corrupted can no longer lead to its entries, so each tick checks one at random.
local function has_run(run_id)
  local holder, run = string.match(run_id or '', '^(%w+)%-(%w+)$')
  return holder and redis.pcall('HEXISTS', prefix .. 'runs:' .. holder, run) == 1
end
local entry, waiter = redis.call('ZRANDMEMBER', prefix .. 'sessions'), redis.call('HRANDFIELD', prefix .. 'waits')
if entry and not has_run(string.match(entry, '\255([^\255]*)$')) then redis.call('ZREM', prefix .. 'sessions', entry) end
if waiter and not has_run(waiter) then
  redis.call('HDEL', prefix .. 'waits', waiter)
  redis.call('HINCRBY', meta, 'waitsVersion', 1)
end

-- An agent enforces its budgets itself, so it must hear that nothing is to be aborted.
if ARGV[7] == '1' then redis.call('HSET', meta, 'observedAt', wall_ms()) else redis.call('HDEL', meta, 'observedAt') end
-- For agents that enforce their limits while no daemon can.
if ARGV[8] ~= '' then redis.call('HSET', meta, 'policy', ARGV[8], 'policyDigest', redis.sha1hex(ARGV[8])) end

local function overdue_of(id, count)
  local facts = redis.call('HMGET', prefix .. 'holder:' .. id, 'v', 'about', 'clock', 'clockAt')
  -- Only for the metrics. An implausible wait, as after a step of the wall clock, counts as 0.
  local waited = wall_ms() - (tonumber(facts[4]) or 0)
  facts[4] = waited > 0 and waited <= lease_of(id) and waited or 0
  -- The leases of a later version are left as they are, for a daemon that understands them.
  if facts[1] and tonumber(facts[1]) ~= VERSION then return {id, facts, {}, {}} end
  local until_ms = facts[3] and assert(tonumber(facts[3])) or '-inf'
  local leases = redis.call('ZRANGEBYSCORE', prefix .. 'leases:' .. id, '-inf', until_ms, 'WITHSCORES', 'LIMIT', 0, count)
  local runs = {}
  for i = 1, #leases, 2 do runs[#runs + 1] = leases[i] end
  return {id, facts, leases, runs[1] and redis.call('HMGET', prefix .. 'runs:' .. id, unpack(runs)) or {}}
end

local function silence_of(id, deadline, count)
  -- These had ended before their process fell silent. See `ended.lua`.
  for run in string.gmatch(redis.call('HGET', prefix .. 'holder:' .. id, 'ended') or '', '%w+') do remove_run(id, run) end
  redis.call('HDEL', prefix .. 'holder:' .. id, 'ended')
  local facts = redis.call('HMGET', prefix .. 'holder:' .. id, 'v', 'about', 'clock', 'number', 'silentAt', 'cursor', 'stopping')
  local page = facts[5] and {'0', {}} or redis.call('HSCAN', prefix .. 'runs:' .. id, facts[6] or 0, 'COUNT', count)
  return {id, facts, deadline, page[1], page[2]}
end

-- One holder's broken keys must not stop the scan of the others, hence `pcall`.
local overdue, left = {}, most
local holders = redis.call('SRANDMEMBER', prefix .. 'due', most)
-- A set's order differs from server to server. A seeded simulation must not.
if #holders < most then table.sort(holders) end
for _, id in ipairs(holders) do
  if left <= 0 then break end
  local ok, found = pcall(overdue_of, id, left)
  if not ok then broken[#broken + 1] = 'holder:' .. id end
  if not ok or #found[4] == 0 then redis.call('SREM', prefix .. 'due', id) end
  if ok then
    overdue[#overdue + 1] = {id, found[2], packed(found[3]), packed(found[4])}
    left = left - #found[4]
  end
end

local silent, due = {}, redis.call('ZRANGEBYSCORE', prefix .. 'silence', '-inf', math.max(clock, stored), 'WITHSCORES', 'LIMIT', 0, most)
local forgot_at = due[1] and tonumber(redis.call('HGET', meta, 'forgotAt'))
left = most
for i = 1, #due, 2 do
  if left <= 0 then break end
  -- Redis may have lost the beat that ended this silence, so it counts anew from the loss.
  local earliest = forgot_at and forgot_at + lease_of(due[i])
  if earliest and earliest > math.max(clock, stored) then
    redis.call('ZADD', prefix .. 'silence', earliest, due[i])
  else
    local ok, found = pcall(silence_of, due[i], due[i + 1], left)
    if not ok then broken[#broken + 1] = 'holder:' .. due[i] end
    silent[#silent + 1] = ok and found or {due[i], {false, false, false, false, false, false, false}, due[i + 1], '0', {}}
    left = left - math.max(ok and #found[5] / 2 or 0, 1)
  end
end

local reports = {}
for _, entry in ipairs(redis.call('XRANGE', prefix .. 'reports', '-', '+', 'COUNT', ARGV[6]) or {}) do
  local fields, flat, size = {}, entry[2], #reports
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  reports[size + 1] = entry[1]
  for i, name in ipairs(REPORT_FIELDS) do reports[size + 1 + i] = fields[name] or '' end
end

local state = redis.call('HMGET', meta, 'waitsVersion', 'seq', 'sent', 'eventsDropped', 'reportsDropped',
  'holdersDropped', 'keysDropped', 'silencesVersion')
-- Losses are announced once the log has room again, or the announcement might be dropped too.
local has_room = (tonumber(state[2]) or 0) - (tonumber(state[3]) or 0) < EVENTS_MAX / 2
local first = has_room and state[4] and redis.call('XRANGE', prefix .. 'events', '-', '+', 'COUNT', 1)[1]
if first and tonumber(string.match(first[1], '%d+')) > (tonumber(state[3]) or 0) + 1 then has_room = false end
return {
  'ok', overdue, silent, packed(reports), state[1],
  has_room and {state[4], state[5], state[6], state[7]} or {}, redis.call('LLEN', prefix .. 'held-back'),
  state[2], redis.call('ZCARD', prefix .. 'export-order'), broken, state[3], is_full and 1 or 0, state[8],
}
