-- The sliding log. See strategies/sliding_log.rs for the rules, and docs/redis.md for the bytes.
--
-- An entry is a time and a running total of cost, each cut to its low bytes. The first page of
-- the value holds the header, the oldest entries (the head) and the newest (the tail). The rest
-- (the body) lies past that page and moves half a page at a time. So a decision reads one page
-- and writes one page, however long the log is.

-- The shape (the window and the widths of an entry), the latest time, the lineage and the base.
local HEADER, HEADER_BYTES = '<I6I6I4I4', 20
-- Only a long log has these: entries on the page and in the head, and the ends of the body.
local EXTENT, LONG_HEADER, LONG_HEADER_BYTES = '<BBI4I4', '<I6I6I4I4BBI4I4', 30
local PAGE_BYTES, PAGE_END = 192, '191'
local ROOM = PAGE_BYTES - LONG_HEADER_BYTES

-- The log that is open. These are upvalues so that a decision builds no table.
local log_key, page, start, latest, lineage, base, count, in_head, in_body, body_from, body_to
local shape, window, time_bytes, total_bytes, entry_format, width, time_span, total_span
-- A whole short log: the header, the entries that are kept, and one more.
local short_format

---@param new_shape integer
local function use_shape(new_shape)
  local for_time, for_total = floor(new_shape / 8) % 8, new_shape % 8
  if for_time < 1 or for_time > 5 or for_total < 1 or for_total > 4 then
    error('a key holds a value that is not a log', 0)
  end
  shape, window, time_bytes, total_bytes = new_shape, floor(new_shape / 64), for_time, for_total
  width, time_span, total_span = for_time + for_total, 256 ^ for_time, 256 ^ for_total
  entry_format = string.format('<I%dI%d', for_time, for_total)
  short_format = HEADER .. 'c0' .. sub(entry_format, 2)
end

---An entry's time, and the cost of all entries up to it.
---@param index integer from 1
---@return integer time, integer total
local function entry(index)
  local bytes, position = page, 1
  if index <= in_head then
    position = start + 1 + (index - 1) * width
  elseif index > in_head + in_body then
    position = start + 1 + (index - in_body - 1) * width
  else
    local offset = body_from + (index - in_head - 1) * width
    bytes = call('GETRANGE', log_key, text(offset), text(offset + width - 1))
  end
  local time, total = unpack(entry_format, bytes, position)
  return latest - (latest - time) % time_span, (total - base) % total_span
end

---Finds the first entry from `low` on whose time, or total, is above `bound`. The cost grows with
---the logarithm of the distance.
---@param low integer
---@param bound integer
---@param by_total boolean
---@param passed integer the total before `low`
---@return integer index, integer time, integer passed the total before that entry
local function seek(low, bound, by_total, passed)
  local high, probe, stride, found_at = count + 1, low, 0, 0
  while low < high do
    local time, total = entry(probe)
    if (by_total and total or time) > bound then
      high, found_at = probe, time
    else
      low, passed = probe + 1, total
    end
    local half = (high - low - (high - low) % 2) / 2
    probe, stride = low + (stride < half and stride or half), stride * 2 + 1
  end
  return low, found_at, passed
end

---The bytes of a run of entries.
---@param first integer
---@param last integer
---@return string
local function slice(first, last)
  if in_body == 0 or last <= in_head then
    return sub(page, start + 1 + (first - 1) * width, start + last * width)
  end
  local bytes = sub(page, start + 1 + (first - 1) * width, start + in_head * width)
  local from, to = max(first - in_head - 1, 0) * width, min(last - in_head, in_body) * width
  if from < to then
    bytes = bytes .. call('GETRANGE', log_key, text(body_from + from), text(body_from + to - 1))
  end
  local skipped, through = max(first - in_body - 1, in_head), max(last - in_body, 0)
  return bytes .. sub(page, start + 1 + skipped * width, start + through * width)
end

---Replaces the whole value.
---@param rules Rules
---@param entries string
---@param renews boolean whether the time to live needs renewing
---@param added integer? the running total of one more entry, whose time is `latest`
local function store_log(rules, entries, renews, added)
  local value
  if #entries + (added and width or 0) <= ROOM then
    -- Pack the whole value in one call, because making a string is one of the slowest things that
    -- Lua does.
    value = added and pack(short_format, shape, latest, lineage, base, entries, latest, added)
      or pack(HEADER, shape, latest, lineage, base) .. entries
  else
    if added then entries = entries .. pack(entry_format, latest, added) end
    local head = floor(ROOM / width / 2)
    local body = sub(entries, head * width + 1, -width - 1)
    value = pack(LONG_HEADER, shape, latest, lineage, base, head + 1, head, PAGE_BYTES, PAGE_BYTES + #body)
      .. sub(entries, 1, head * width)
      .. sub(entries, -width)
      .. string.rep('\0', ROOM - (head + 1) * width)
      .. body
  end
  if renews then
    call('SET', log_key, value, 'PX', lifetime(rules, latest + window + rules.slack))
  else
    call('SET', log_key, value, 'KEEPTTL')
  end
end

---Keeps a run of a long log's entries, which ends in the tail or just before it, and adds one.
---@param rules Rules
---@param first integer
---@param last integer
---@param added integer the new entry's running total
---@param renews boolean whether the time to live needs renewing
local function append(rules, first, last, added, renews)
  local head_end = first > in_head and first + floor(ROOM / width / 2) - 1 or in_head
  local from = body_from + (head_end - in_head) * width
  -- Starting over once half of the body is dead space keeps both time and space linear.
  if from - PAGE_BYTES >= body_to - from then
    return store_log(rules, slice(first, last), renews, added)
  end

  local kept
  if head_end == in_head and (last - in_body - first + 2) * width <= ROOM then
    kept = sub(page, start + 1 + (first - 1) * width, start + (last - in_body) * width)
  else
    local tail = slice(in_head + in_body + 1, last)
    kept = slice(first, head_end)
    if #tail > 0 then call('SETRANGE', log_key, text(body_to), tail) end
    body_to = body_to + #tail
  end
  local on_page, head = #kept / width + 1, head_end - first + 1
  local header = pack(LONG_HEADER, shape, latest, lineage, base, on_page, head, from, body_to)
  call('SETRANGE', log_key, '0', header .. kept .. pack(entry_format, latest, added))
  if renews then call('PEXPIRE', log_key, lifetime(rules, latest + window + rules.slack)) end
end

---Reads the whole log into `page`, ahead of a pass over its entries.
local function load_all()
  page = slice(1, count)
  start, in_head, in_body = 0, count, 0
end

---Stores the open log in another shape.
---@param rules Rules
---@param new_shape integer
---@param changed_at integer
local function convert_log(rules, new_shape, changed_at)
  load_all()
  local first, _, expired = seek(1, changed_at - min(window, rules.span), false, 0)
  local entries, times, totals = slice(first, count), {}, {}
  local widens = new_shape % 64 ~= shape % 64
  for index = first, widens and count or 0 do
    times[index - first + 1], totals[index - first + 1] = entry(index)
  end
  use_shape(new_shape)
  for index, time in ipairs(times) do
    totals[index] = pack(entry_format, time, base + totals[index])
  end
  latest, base = changed_at, base + expired
  store_log(rules, widens and table.concat(totals) or entries, true)
end

---@param key string
---@param value string|false|nil the key's value, if it has been read
---@param rules Rules
---@param action Action
---@return integer at when the request is decided
---@return integer cutoff the latest time whose entries no longer count then
local function open_log(key, value, rules, action)
  value = value or call('GETRANGE', key, '0', PAGE_END)
  local found = rules.shape
  log_key, page = key, value
  if value == '' then
    latest, lineage, base = 0, 0, 0
  else
    found, latest, lineage, base = unpack(HEADER, value)
  end
  if found ~= shape then use_shape(found) end
  if #value < PAGE_BYTES then
    local entries = value == '' and 0 or (#value - HEADER_BYTES) / width
    start, count, in_head, in_body = HEADER_BYTES, entries, entries, 0
  else
    count, in_head, body_from, body_to = unpack(EXTENT, value, HEADER_BYTES + 1)
    start, in_body = LONG_HEADER_BYTES, (body_to - body_from) / width
    count = count + in_body
  end

  local at = rules.now > latest and rules.now or latest
  if found == rules.shape then return at, at - window end
  require_side_key(rules, window)
  -- Entries never narrow, since another replica may still need their width.
  local widths = max(time_bytes, floor(rules.shape / 8) % 8) * 8 + max(total_bytes, rules.shape % 8)
  local new_shape = rules.span * 64 + widths
  if found == new_shape then return at, at - window end
  local changed_at = max(latest, rules.since)
  if action == PEEK then
    at = max(at, changed_at)
    return at, max(at - rules.span, changed_at - window)
  end
  convert_log(rules, new_shape, changed_at)
  return open_log(key, nil, rules, PEEK)
end

---@param key string
---@param value string|false|nil the key's value, if it has been read
---@param rules Rules
---@param action Action
---@param cost integer
---@param need integer the units that must be free
---@param mark integer the lineage to give a log that has none
---@param repeats integer how many calls ask this; if more than one, each costs 1
---@return integer passed, integer lineage, integer used, integer newest_at
---@return integer frees_at the time of the entry whose expiry the request waits for
local function decide_log(key, value, rules, action, cost, need, mark, repeats)
  local at, cutoff = open_log(key, value, rules, action)
  local first, frees_at, expired = 1, 0, 0
  if count > 0 then
    local time, total = entry(1)
    if time > cutoff then frees_at = time else first, frees_at, expired = seek(2, cutoff, false, total) end
  end
  local newest_at, total = 0, expired
  if first <= count then newest_at, total = entry(count) end

  local used, limit = total - expired, rules.capacity
  local fits = need == 0 or used + need <= limit
  local to_free = used + ((fits or need > limit) and 1 or need) - limit
  if to_free > 1 and used > 0 then
    local _, time = seek(first, expired + min(to_free, used) - 1, true, expired)
    frees_at = time
  end

  local passed = fits and 1 or 0
  if repeats > 1 and fits then
    passed = min(repeats, limit - used)
    cost = passed
  elseif need == 0 and action == CHARGE and used + cost >= total_span then
    -- A charge past the limit widens the totals, and stops at the largest that there is.
    if total_bytes < 4 then
      convert_log(rules, shape - total_bytes + 4, latest)
      return decide_log(key, nil, rules, action, cost, need, mark, repeats)
    end
    cost = total_span - 1 - used
  end
  if fits and action == CHARGE and cost > 0 then
    local added = base + total + cost
    local last = used > 0 and newest_at == at and count - 1 or count
    local renews = count == 0 or at - at % rules.slack > latest
    if lineage == 0 then lineage = mark end
    latest, newest_at, base = at, at, base + expired
    if in_body == 0 then
      store_log(rules, sub(page, start + 1 + (first - 1) * width, start + last * width), renews, added)
    else
      append(rules, first, last, added, renews)
    end
  end
  return passed, lineage, used, newest_at, frees_at
end

---@param key string
---@param rules Rules
---@param wanted integer
---@param charged_at integer
---@param mark integer the lineage that the request went into
---@return integer
local function refund_log(key, rules, wanted, charged_at, mark)
  local _, cutoff = open_log(key, nil, rules, REFUND)
  if lineage ~= mark or charged_at <= cutoff then return 0 end
  load_all()
  local found, found_at, before = seek(1, charged_at - 1, false, 0)
  if found > count or found_at ~= charged_at then return 0 end

  local _, through = entry(found)
  local returned = min(wanted, through - before)
  local pieces = { slice(1, found - 1) }
  for index = returned == through - before and found + 1 or found, count do
    local time, total = entry(index)
    pieces[#pieces + 1] = pack(entry_format, time, base + total - returned)
  end
  store_log(rules, table.concat(pieces), true)
  return returned
end
