-- Says which calls this user may make, without making them.
--
-- ARGV[1]  JSON list of calls, each a list of words
--
-- Returns for each 1 or 0, or nil from a Redis before 7.0, which cannot say.

if not redis.acl_check_cmd then return nil end
local allowed = {}
for i, call in ipairs(cjson.decode(ARGV[1])) do
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(call))
  allowed[i] = is_known and is_allowed and 1 or 0
end
return allowed
