-- Counting the stores that share a prefix. Each adds itself once in each period, so the work does
-- not grow with the fleet, and one that is gone drops out after two periods.

-- A period's number, the stores counted in it, and those counted in the one before.
local FLEET_FORMAT, PERIOD_MILLIS = '<I6I4I4', 2000

---@param key string
---@param now integer
---@param counted_in integer the last period in which this store was counted, or 0 if it is new
---@return integer stores, integer period
local function announce(key, now, counted_in)
  local period, value = floor(now / PERIOD_MILLIS), call('GET', key)
  local stored, current, previous = 0, 0, 0
  if value then stored, current, previous = unpack(FLEET_FORMAT, value) end
  if stored ~= period then current, previous = 0, stored == period - 1 and current or 0 end
  if counted_in ~= period or current == 0 then
    -- A new store adds to both, as the others may not all have been counted in this period yet.
    current, previous = current + 1, counted_in == 0 and previous + 1 or previous
    call('SET', key, pack(FLEET_FORMAT, period, current, previous), 'PX', text(2 * PERIOD_MILLIS))
  end
  return max(current, previous), period
end
