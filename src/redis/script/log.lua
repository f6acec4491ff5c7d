-- The sliding log. See strategies/sliding_log.rs for the rules, and docs/redis.md for the bytes.
--
-- An entry is a time and a running total of cost, each cut to its low bytes. The first page of
-- the value holds the header, the oldest entries (the head) and the newest (the tail). The rest
-- (the body) lies past that page and moves half a page at a time. So a decision reads one page
-- and writes one page, however long the log is.

local HEADER, HEADER_BYTES = '<BBI5I6I4I4BBI4I4', 31
local PAGE_BYTES, PAGE_END = 192, '191'
local ROOM = PAGE_BYTES - HEADER_BYTES

-- The log that is open. These are upvalues so that a decision builds no table.
local log_key, page, time_bytes, total_bytes, window, latest, lineage, base
local on_page, in_head, body_from, body_to, in_body, count
local entry_format, width, time_span, total_span

---@param for_time integer
---@param for_total integer
local function use_widths(for_time, for_total)
  time_bytes, total_bytes, width = for_time, for_total, for_time + for_total
  time_span, total_span = 256 ^ for_time, 256 ^ for_total
  entry_format = '<I' .. text(for_time) .. 'I' .. text(for_total)
end

---An entry's time, and the cost of all entries up to it.
---@param index integer from 1
---@return integer time, integer total
local function entry(index)
  local bytes, position = page, 1
  if index <= in_head then
    position = HEADER_BYTES + 1 + (index - 1) * width
  elseif index > in_head + in_body then
    position = HEADER_BYTES + 1 + (index - in_body - 1) * width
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
---@return integer index, integer time, integer passed the total of the last entry passed, or 0
local function seek(low, bound, by_total)
  local high, probe, stride, found_at, passed = count + 1, low, 0, 0, 0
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
    return sub(page, HEADER_BYTES + 1 + (first - 1) * width, HEADER_BYTES + last * width)
  end
  local bytes = sub(page, HEADER_BYTES + 1 + (first - 1) * width, HEADER_BYTES + in_head * width)
  local from, to = max(first - in_head - 1, 0) * width, min(last - in_head, in_body) * width
  if from < to then
    bytes = bytes .. call('GETRANGE', log_key, text(body_from + from), text(body_from + to - 1))
  end
  local skipped, through = max(first - in_body - 1, in_head), max(last - in_body, 0)
  return bytes .. sub(page, HEADER_BYTES + 1 + skipped * width, HEADER_BYTES + through * width)
end

---@return string
local function header()
  return pack(HEADER, time_bytes, total_bytes, window, latest, lineage, base, on_page, in_head, body_from, body_to)
end

---Replaces the whole value.
---@param rules Rules
---@param entries string
local function store_log(rules, entries)
  if #entries <= ROOM then
    on_page = #entries / width
    in_head, body_from, body_to = on_page, 0, 0
  else
    in_head = floor(ROOM / width / 2)
    on_page = in_head + 1
    local body = sub(entries, in_head * width + 1, -width - 1)
    local padding = string.rep('\0', ROOM - on_page * width)
    body_from, body_to = PAGE_BYTES, PAGE_BYTES + #body
    entries = sub(entries, 1, in_head * width) .. sub(entries, -width) .. padding .. body
  end
  call('SET', log_key, header() .. entries, 'PX', lifetime(rules, latest + window))
end

---Keeps a run of entries, which ends in the tail or just before it, and adds one.
---@param rules Rules
---@param first integer
---@param last integer
---@param added string
---@param renews boolean whether the time to live needs renewing
local function append(rules, first, last, added, renews)
  local head_end = first > in_head and first + floor(ROOM / width / 2) - 1 or in_head
  local from = body_from + (head_end - in_head) * width
  -- Starting over once half of the body is dead space keeps both time and space linear.
  if in_body == 0 or from - PAGE_BYTES >= body_to - from then
    return store_log(rules, slice(first, last) .. added)
  end

  local kept
  if head_end == in_head and (last - in_body - first + 2) * width <= ROOM then
    kept = sub(page, HEADER_BYTES + 1 + (first - 1) * width, HEADER_BYTES + (last - in_body) * width)
  else
    local tail = slice(in_head + in_body + 1, last)
    kept = slice(first, head_end)
    if #tail > 0 then call('SETRANGE', log_key, text(body_to), tail) end
    body_to = body_to + #tail
  end
  on_page, in_head, body_from = #kept / width + 1, head_end - first + 1, from
  call('SETRANGE', log_key, '0', header() .. kept .. added)
  if renews then call('PEXPIRE', log_key, lifetime(rules, latest + window)) end
end

---Reads the whole log into `page`, ahead of a pass over its entries.
local function load_all()
  page = sub(page, 1, HEADER_BYTES) .. slice(1, count)
  in_head, in_body = count, 0
end

---Stores the open log under another window, or with wider entries.
---@param rules Rules
---@param changed_at integer
local function adopt_log(rules, changed_at)
  load_all()
  local first, _, expired = seek(1, changed_at - min(window, rules.span), false)
  local entries = slice(first, count)
  if time_bytes < rules.time_bytes or total_bytes < rules.total_bytes then
    local times, totals = {}, {}
    for index = first, count do
      times[index - first + 1], totals[index - first + 1] = entry(index)
    end
    use_widths(max(time_bytes, rules.time_bytes), max(total_bytes, rules.total_bytes))
    for index, time in ipairs(times) do
      totals[index] = pack(entry_format, time, base + totals[index])
    end
    entries = table.concat(totals)
  end
  window, latest, base = rules.span, changed_at, base + expired
  store_log(rules, entries)
end

---@param key string
---@param rules Rules
---@param action Action
---@return integer at when the request is decided
---@return integer cutoff the latest time whose entries no longer count then
local function open_log(key, rules, action)
  local for_time, for_total = rules.time_bytes, rules.total_bytes
  log_key, page = key, call('GETRANGE', key, '0', PAGE_END)
  if page == '' then
    window, latest, lineage, base, on_page, in_head, body_from, body_to = rules.span, 0, 0, 0, 0, 0, 0, 0
  else
    for_time, for_total, window, latest, lineage, base, on_page, in_head, body_from, body_to = unpack(HEADER, page)
    if for_time < 1 or for_time > 5 or for_total < 1 or for_total > 4 then
      error('a key holds a value that is not a log', 0)
    end
  end
  if for_time ~= time_bytes or for_total ~= total_bytes then use_widths(for_time, for_total) end
  in_body = (body_to - body_from) / width
  count = on_page + in_body

  local at = rules.now > latest and rules.now or latest
  if window == rules.span and for_time >= rules.time_bytes and for_total >= rules.total_bytes then
    return at, at - window
  end
  local changed_at = max(latest, rules.since)
  if action == PEEK then
    at = max(at, changed_at)
    return at, max(at - rules.span, changed_at - window)
  end
  adopt_log(rules, changed_at)
  return open_log(key, rules, PEEK)
end

---@param key string
---@param rules Rules
---@param action Action
---@param cost integer
---@param need integer the units that must be free
---@param mark integer the lineage to give a log that has none
---@return boolean fits, integer lineage, integer used, integer newest_at
---@return integer frees_at the time of the entry whose expiry the request waits for
local function decide_log(key, rules, action, cost, need, mark)
  local at, cutoff = open_log(key, rules, action)
  local first, frees_at, expired = seek(1, cutoff, false)
  local newest_at, total = 0, expired
  if first <= count then newest_at, total = entry(count) end

  local used, limit = total - expired, rules.capacity
  local fits = need == 0 or used + need <= limit
  local to_free = used + ((fits or need > limit) and 1 or need) - limit
  if to_free > 1 and used > 0 then
    local _, time = seek(first, expired + min(to_free, used) - 1, true)
    frees_at = time
  end

  if fits and action == CHARGE then
    local added = pack(entry_format, at, base + total + cost)
    local last = used > 0 and newest_at == at and count - 1 or count
    -- The grace covers the half second for which a long log goes without renewal.
    local renews = not rules.is_live or at - at % 500 > latest
    if lineage == 0 then lineage = mark end
    latest, newest_at, base = at, at, base + expired
    append(rules, first, last, added, renews)
  end
  return fits, lineage, used, newest_at, frees_at
end

---@param key string
---@param rules Rules
---@param wanted integer
---@param _ integer
---@param charged_at integer
---@param mark integer the lineage that the request went into
---@return integer
local function refund_log(key, rules, wanted, _, charged_at, mark)
  local _, cutoff = open_log(key, rules, REFUND)
  if lineage ~= mark or charged_at <= cutoff then return 0 end
  load_all()
  local found, found_at, before = seek(1, charged_at - 1, false)
  if found > count or found_at ~= charged_at then return 0 end

  local _, through = entry(found)
  local returned = min(wanted, through - before)
  local pieces = { slice(1, found - 1) }
  for index = returned == through - before and found + 1 or found, count do
    local time, total = entry(index)
    pieces[#pieces + 1] = pack(entry_format, time, base + total - returned)
  end
  store_log(rules, table.concat(pieces))
  return returned
end
