-- Clears away holders whose time has run out, a bounded part at a time, and ends their incidents.
--
-- ARGV[2]  JSON: {holders, session_lost, session_ended, session_aborted}; the last three are the heads of events
-- ARGV[3]  the most incidents and runs to clear
--
-- Returns {'not_leader'}, or {'ok', {the type of each event that it appended}}

if not leads() then return {'not_leader'} end
local request, left, appended = cjson.decode(ARGV[2]), tonumber(ARGV[3]), {}

local function end_incidents(id)
  local open = redis.call('HRANDFIELD', prefix .. 'open:' .. id, left, 'WITHVALUES')
  for i = 1, #open, 2 do
    appended[#appended + 1] = give_up(id, open[i], open[i + 1], request)
  end
  left = left - #open / 2
end

local function remove_runs(id)
  local runs = redis.call('HRANDFIELD', prefix .. 'runs:' .. id, left)
  for _, run in ipairs(runs) do remove_run(id, run) end
  left = left - #runs
end

-- Returns whether nothing is left.
local function empty(id)
  -- Should it come back half way through, it is asked to send everything again.
  for _, kind in ipairs({'holder:', 'runs:'}) do
    if redis.call('TYPE', prefix .. kind .. id).ok ~= 'hash' then redis.call('UNLINK', prefix .. kind .. id) end
  end
  redis.call('HSET', prefix .. 'holder:' .. id, 'number', 0, 'silentAt', watch_clock())
  end_incidents(id)
  if left > 0 then remove_runs(id) end
  return redis.call('EXISTS', prefix .. 'open:' .. id, prefix .. 'runs:' .. id) == 0
end

for _, id in ipairs(request.holders) do
  if left <= 0 then break end
  if is_silent(id) then
    local ok, is_empty = pcall(empty, id)
    if is_empty or not ok then
      for _, kind in ipairs({'holder:', 'runs:', 'leases:', 'inbox:', 'bell:', 'open:'}) do
        redis.call('UNLINK', prefix .. kind .. id)
      end
      redis.call('ZREM', prefix .. 'silence', id)
      redis.call('SREM', prefix .. 'due', id)
    end
  end
end
return {'ok', appended}
