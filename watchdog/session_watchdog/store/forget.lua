-- Clears away holders whose time has run out, a bounded part at a time, and ends their incidents.
--
-- ARGV[2]  JSON: {holders, session_lost, session_ended}; the last two are the heads of events
-- ARGV[3]  the most incidents and runs to clear
--
-- Returns {'deposed'}, or {'ok', the number of events appended, how many of those are `session_lost`}

if not leads() then return {'deposed'} end
local request, left, appended, lost = cjson.decode(ARGV[2]), tonumber(ARGV[3]), 0, 0

local function end_incidents(id)
  local open = redis.call('HRANDFIELD', prefix .. 'open:' .. id, left, 'WITHVALUES')
  for i = 1, #open, 2 do
    local type = give_up(id, open[i], open[i + 1], request)
    if type then appended = appended + 1 end
    if type == 'session_lost' then lost = lost + 1 end
  end
  left = left - #open / 2
end

local function remove_runs(id)
  local runs = redis.call('HRANDFIELD', prefix .. 'runs:' .. id, left, 'WITHVALUES')
  for i = 1, #runs, 2 do
    local run_id = id .. '-' .. runs[i]
    pcall(function()
      redis.call('ZREM', prefix .. 'sessions', cjson.decode(runs[i + 1]).id .. '\255' .. run_id)
    end)
    redis.call('HDEL', prefix .. 'runs:' .. id, runs[i])
    redis.call('ZREM', prefix .. 'leases:' .. id, runs[i])
    if redis.call('HDEL', prefix .. 'waits', run_id) == 1 then redis.call('HINCRBY', meta, 'waitsVersion', 1) end
  end
  left = left - #runs / 2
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
return {'ok', appended, lost}
