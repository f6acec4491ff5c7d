-- Counts the stores that share a prefix. Each adds itself once in each period, so the work does not
-- grow with the fleet, and one that is gone drops out after two periods.
--
-- KEYS[1] is the count, and KEYS[2] that of the stores which still write version 1. ARGV[1] is the last
-- period in which this store was counted, or 0 if it is new. The reply is the number of stores, the
-- period, and for how many milliseconds all of them have been of this version.

-- A period's number, the stores counted in it, and those counted in the one before.
local COUNT, PERIOD_MILLIS = '<I6I4I4', 2000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local period, counted_in = math.floor(now / PERIOD_MILLIS), tonumber(ARGV[1])

---@param value string|false
---@return integer current, integer previous
local function counts(value)
  if not value then return 0, 0 end
  local stored, current, previous = struct.unpack(COUNT, value)
  if stored == period then return current, previous end
  return 0, stored == period - 1 and current or 0
end

local values = redis.call('MGET', unpack(KEYS))
local current, previous = counts(values[1])
local old_stores = math.max(counts(values[2]))
local alone_since = values[1] and old_stores == 0 and struct.unpack('<I6', values[1], 15) or now
if counted_in ~= period or current == 0 then
  -- A new store adds to both, as the others may not all have been counted in this period yet.
  current, previous = current + 1, counted_in == 0 and previous + 1 or previous
  local value = struct.pack(COUNT .. 'I6', period, current, previous, alone_since)
  redis.call('SET', KEYS[1], value, 'PX', string.format('%d', 2 * PERIOD_MILLIS))
end
return { math.max(current, previous) + old_stores, period, math.max(now - alone_since, 0) }
