-- Reads what the wait graph needs to know beyond the waits themselves. It changes nothing.
--
-- ARGV[1]  JSON: {sessions: [id, ...], runs: [[holder, run], ...]}
--
-- Returns {{for each session: {has it a recorded end, {entry of a live run, ...}}},
--          {for each run: {{v, about, clock}, record}}}

local RUNS_A_SESSION_MAX = 1000

local prefix = string.sub(KEYS[1], 1, -5)
local request, sessions, runs = cjson.decode(ARGV[1]), {}, {}
for i, id in ipairs(request.sessions) do
  sessions[i] = {
    redis.call('ZSCORE', prefix .. 'ended', id) and 1 or 0,
    redis.call('ZRANGEBYLEX', prefix .. 'sessions', '[' .. id .. '\255', '(' .. id .. '\255\255', 'LIMIT', 0, RUNS_A_SESSION_MAX + 1),
  }
end
for i, run in ipairs(request.runs) do
  local ok, found = pcall(function()
    return {
      redis.call('HMGET', prefix .. 'holder:' .. run[1], 'v', 'about', 'clock'),
      redis.call('HGET', prefix .. 'runs:' .. run[1], run[2]),
    }
  end)
  runs[i] = ok and found or {{false, false, false}, false}
end
return {sessions, runs}
