-- Prepended, after common.lua, to each of an operator's scripts. These need no lead, so their
-- token, ARGV[1], is empty.

local PAGE_BYTES_MAX = 1024 * 1024

-- A key of the wrong type reads as missing, so that one broken key cannot fail a whole page.
local function read(...)
  local reply = redis.pcall(...)
  return not (type(reply) == 'table' and reply.err) and reply
end

-- Once it has been judged, a silent holder's deadline moves on to the time when it counts as lost.
local function has_gone_silent(holder)
  return is_silent(holder) or read('HEXISTS', prefix .. 'holder:' .. holder, 'silentAt') == 1
end
