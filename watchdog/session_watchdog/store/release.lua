-- Sends aborts that the cap held back, oldest first. Those whose incident has ended are dropped.
--
-- ARGV[2]  the most to send
--
-- Returns {'not_leader'}, or {'ok', the number sent}

local LOOKED_AT_MAX = 1000

if not leads() then return {'not_leader'} end
local sent = 0
for _ = 1, LOOKED_AT_MAX do
  local count = sent < tonumber(ARGV[2]) and release_oldest()
  if not count then break end
  sent = sent + count
end
return {'ok', sent}
