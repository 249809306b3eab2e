-- Reads one page of live runs, in the order of their session ids. It writes nothing.
--
-- ARGV[2], ARGV[3]  the range of the `sessions` index, as for ZRANGEBYLEX
-- ARGV[4]           the most runs to return
-- ARGV[5], ...      if given, these entries are read in place of the range, where they still exist
--
-- Returns {1 if there may be more, {{index entry, record, parent's session id, deadline}, ...}, holders}
--   holders  {id, {v, about, clock}, 1 if silent, least milliseconds since its beat, open incidents}

local most = tonumber(ARGV[4])

local function record_of(run_id)
  local holder, run = string.match(run_id, '^(%w+)%-(%w+)$')
  return holder and read('HGET', prefix .. 'runs:' .. holder, run) or false, holder, run
end

local function field_of(record, name)
  if not (record and string.find(record, '"' .. name .. '"', 1, true)) then return false end
  local ok, fields = pcall(cjson.decode, record)
  return ok and type(fields) == 'table' and type(fields[name]) == 'string' and fields[name]
end

local function unheard_ms(id, lease, silent_at)
  if silent_at then return watch_clock() - silent_at + lease end
  local deadline = tonumber(redis.call('ZSCORE', prefix .. 'silence', id))
  if deadline then return watch_clock() - deadline + lease end
  -- With no daemon the watch clock stands still. This is only shown, so the wall clock may serve.
  local heard = tonumber(redis.call('ZSCORE', prefix .. 'heard', id))
  return heard and (tonumber(redis.call('TIME')[1]) - heard - 1) * 1000 or 0
end

local function holder_of(id)
  local facts = read('HMGET', prefix .. 'holder:' .. id, 'v', 'about', 'clock', 'leaseMs', 'silentAt') or {}
  return {
    id, {facts[1] or false, facts[2] or false, facts[3] or false}, has_gone_silent(id) and 1 or 0,
    math.max(unheard_ms(id, tonumber(facts[4]) or 0, tonumber(facts[5])), 0),
    read('HLEN', prefix .. 'open:' .. id) or 0,
  }
end

local entries = ARGV[5] and {} or redis.call('ZRANGEBYLEX', prefix .. 'sessions', ARGV[2], ARGV[3], 'LIMIT', 0, most)
for i = 5, #ARGV do
  if redis.call('ZSCORE', prefix .. 'sessions', ARGV[i]) then entries[#entries + 1] = ARGV[i] end
end
local runs, holders, met, bytes = {}, {}, {}, 0
for _, entry in ipairs(entries) do
  if bytes > PAGE_BYTES_MAX then return {1, runs, holders} end
  local record, holder, run = record_of(string.match(entry, '\255([^\255]*)$') or '')
  local parent_run = field_of(record, 'parent')
  local parent = parent_run and record_of(parent_run)
  local deadline = record and tonumber(read('ZSCORE', prefix .. 'leases:' .. holder, run))
  runs[#runs + 1] = {entry, record, field_of(parent, 'id'), deadline or false}
  bytes = bytes + #(record or '') + #(parent or '')
  if holder and not met[holder] then
    met[holder] = true
    holders[#holders + 1] = holder_of(holder)
  end
end
return {#entries == most and 1 or 0, runs, holders}
