-- Sends aborts that the cap held back, oldest first. Those whose incident has ended are dropped.
--
-- ARGV[2]  the most to send
--
-- Returns {'deposed'}, or {'ok', the number sent}

local LOOKED_AT_MAX = 1000

if not leads() then return {'deposed'} end
local sent = 0
for _ = 1, LOOKED_AT_MAX do
  local entry = sent < tonumber(ARGV[2]) and redis.call('LPOP', prefix .. 'held-back')
  if not entry then break end
  pcall(function()
    local held = cjson.decode(entry)
    if redis.call('HEXISTS', prefix .. 'open:' .. held.holder, held.incident) == 1 then
      send_command(held.holder, held.id, held.body)
      sent = sent + 1
    end
  end)
end
return {'ok', sent}
