-- For redis_exporter's --script option. Each number in INFO cache becomes a series such as
-- redis_script_values{key="cache_hit"}. Without the module there are none.
local fields = {}
for name, value in string.gmatch(redis.call("INFO", "cache"), "\n(cache_[%w_]+):(%d+)\r") do
  table.insert(fields, name)
  table.insert(fields, value)
end
return fields
