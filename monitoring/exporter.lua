-- For redis_exporter's --script option, which turns each returned pair into
-- redis_script_values{key="NAME"} VALUE and offers no other label.
--
-- A number in INFO cache keeps its name, such as "cache_hit". A number in CACHE.STATS is named
-- "METRIC family=FAMILY[ LABEL=VALUE]", which prometheus.yml splits into a metric and its labels.

-- Keys with no common prefix each make a short-lived family, whose series would pile up in Prometheus.
local FEWEST_ANSWERS = 100
local STATUSES = { "hit", "stale", "absent", "miss", "busy", "shed" }
local OUTCOMES = { "filled", "outdated", "refused", "unlocked", "passed", "failed" }

local fields, length = {}, 0

local function add(name, value)
  fields[length + 1], fields[length + 2], length = name, value, length + 2
end

local function as_table(map)
  local result = {}
  for i = 1, #map, 2 do
    result[map[i]] = map[i + 1]
  end
  return result
end

-- Percent-encodes, so that no two families share a label and none holds a space or invalid UTF-8.
local function as_label(family)
  if family == "" then
    return "(empty)" -- To Prometheus an empty label is no label.
  end
  return (family:gsub("[^A-Za-z0-9_.:/{}*-]", function(byte)
    return string.format("%%%02X", byte:byte())
  end))
end

-- A table that fills itself. The server stands still while this script runs, and formatting a
-- number is the slowest thing in it.
local function remembered(format)
  return setmetatable({}, {
    __index = function(known, value)
      known[value] = format(value)
      return known[value]
    end,
  })
end

local decimal = remembered(tostring)
local le = remembered(function(milliseconds)
  return " le=" .. (milliseconds == "inf" and "+Inf" or milliseconds / 1000)
end)

local function add_family(stats)
  local family = " family=" .. as_label(stats.family)
  local function series(metric, label, number)
    add("redis_cache_" .. metric .. family .. label, decimal[number])
  end

  for _, status in ipairs(STATUSES) do
    series("answers_total", " status=" .. status, stats[status])
  end
  for _, outcome in ipairs(OUTCOMES) do
    series("loads_ended_total", " outcome=" .. outcome, stats[outcome])
  end
  series("loads_total", "", stats.loads)
  series("no_row_total", "", stats["no-row"])
  series("locks_run_out_total", "", stats["ran-out"])
  series("waits_total", "", stats.waits)
  series("audited_total", "", stats.audited or 0)
  series("mismatched_total", "", stats.mismatched or 0)
  for _, kind in ipairs({ "load", "wait" }) do
    local buckets, bucket = stats[kind .. "-ms"], kind .. "_seconds_bucket"
    for i = 1, #buckets, 2 do
      series(bucket, le[buckets[i]], buckets[i + 1])
    end
    series(kind .. "_seconds_count", "", buckets[#buckets])
    series(kind .. "_seconds_sum", "", stats[kind .. "-ms-sum"] / 1000)
  end
end

for name, value in string.gmatch(redis.call("INFO", "cache"), "\n(cache_[%w_]+):(%d+)\r") do
  add(name, value)
end

-- Each follower of a change log keeps a record in this hash, in the database that it invalidates.
local FOLLOWERS = "cacheguard:followers"
local may = redis.acl_check_cmd
if may("HGETALL", FOLLOWERS) and may("TIME") and may("SELECT", "0") then
  for database in string.gmatch(redis.call("INFO", "keyspace"), "\ndb(%d+):") do
    redis.call("SELECT", database)
    -- In a cluster this is an error, and so empty, on every node but the one with the hash.
    for name, record in pairs(as_table(redis.pcall("HGETALL", FOLLOWERS))) do
      local lag = redis.call("TIME")[1] - math.floor(cjson.decode(record).as_of)
      add("redis_cache_follower_lag_seconds follower=" .. as_label(name), tostring(lag))
    end
  end
end

-- The check raises an error if there is no such command. Unlike a refused call, it leaves nothing
-- in ACL LOG.
local exists, is_allowed = pcall(redis.acl_check_cmd, "CACHE.STATS")
if exists and is_allowed then
  for _, family in ipairs(redis.call("CACHE.STATS")) do
    local stats, answers = as_table(family), 0
    for _, status in ipairs(STATUSES) do
      answers = answers + stats[status]
    end
    if answers >= FEWEST_ANSWERS or (stats.mismatched or 0) > 0 then
      add_family(stats)
    end
  end
end
return fields
