-- The sliding log. See strategies/sliding_log.rs for the rules.
--
-- An entry is the low bytes of a time, and the cost charged in that millisecond. A *run* is entries
-- of one form, oldest first, with a time that none of them is after or a whole window before.
--
-- A short log is one run, its *tail*. A long log also has a *body*: a tree of older runs, and a
-- *head*, which is a copy of what is left of the oldest run that still counts. The tail and the head
-- lie in the front, so most decisions read no page.

---@class Body: Tree
---@field passed integer
---@field head string
---@field head_at integer
---@field head_form Form

-- The log that is open. These are upvalues so that a decision on a short log builds no table. Its
-- tail lies in `bytes`, from the position `from` up to but not including `to`.
local window, latest, used, lineage, bytes, from, to
---@type Form, Body?
local form, body

---Goes through a run to the first entry that is after `cutoff`, or that takes the units past `units`.
---@param run string
---@param position integer
---@param stop integer
---@param run_form Form
---@param run_at integer
---@param cutoff number
---@param units number
---@return integer position, integer before the units of the earlier entries, integer? time
local function scan(run, position, stop, run_form, run_at, cutoff, units)
  local before = 0
  while position < stop do
    local time, cost, after = unpack(run_form.entry, run, position)
    time = run_at - (run_at - time) % run_form.time_span
    if time > cutoff or before + cost > units then return position, before, time end
    position, before = after, before + cost
  end
  return position, before
end

---@param leaf integer
---@return string run, Form form
local function read_leaf(leaf)
  local content = read_page(leaf, LEAF_ROOM)
  return sub(content, 2), forms[string.byte(content)]
end

local NEVER = math.huge

---Drops the body's entries up to `cutoff`.
---@param cutoff integer
---@return integer? oldest the time of the oldest that is left
local function expire_body(cutoff)
  while true do
    local position, dropped, oldest = scan(body.head, 1, #body.head + 1, body.head_form, body.head_at, cutoff, NEVER)
    if dropped ~= 0 then body.head, used = sub(body.head, position), used - dropped end
    if oldest or body.newest <= body.head_at then return oldest end

    local before, leaf, units, newest = find_leaf(body, max(cutoff, body.head_at), NEVER)
    -- Refunds may have emptied any number of leaves.
    if units == 0 then before, leaf, units, newest = find_leaf(body, NEVER, before) end
    used, body.passed, body.head_at = used - (before - body.passed), before + (units or 0), newest or body.newest
    if leaf then body.head, body.head_form = read_leaf(leaf) end
  end
end

---Drops the entries up to `cutoff`.
---@param cutoff integer
---@return integer? oldest the time of the oldest that is left
local function expire(cutoff)
  local oldest, dropped = body and expire_body(cutoff), 0
  if oldest then return oldest end
  from, dropped, oldest = scan(bytes, from, to, form, latest, cutoff, NEVER)
  used = used - dropped
  return oldest
end

---The time of the entry that has so many units before it.
---@param units integer
---@return integer
local function time_of_unit(units)
  local run, position, stop, run_form, run_at = bytes, from, to, form, latest
  if body then
    local _, in_head, time = scan(body.head, 1, #body.head + 1, body.head_form, body.head_at, NEVER, units)
    if time then return time end
    local before, leaf, _, newest = find_leaf(body, NEVER, body.passed + units - in_head)
    units = units - in_head - (before - body.passed)
    if leaf then
      run, run_form = read_leaf(leaf)
      position, stop, run_at = 1, #run + 1, newest
    end
  end
  return select(3, scan(run, position, stop, run_form, run_at, NEVER, units)) or error(UNREADABLE, 0)
end

---Gives the tail a form that holds the window and this cost. It never narrows.
---@param cost integer
local function widen(cost)
  local old, code = form, form and form.code or 9
  while forms[code].time_span < window do code = code + 8 end
  while forms[code].max_cost < cost do code = code + 1 end
  form = forms[code]
  if form == old or from == to then return end
  local entries = {}
  for position = from, to - 1, old.width do
    local time, units = unpack(old.entry, bytes, position)
    entries[#entries + 1] = pack(form.entry, latest - (latest - time) % old.time_span, units)
  end
  bytes = table.concat(entries)
  from, to = 1, #bytes + 1
end

---Moves whole runs from the tail into the body, and leaves the newest entry.
local function shorten_tail()
  -- While another log has pages these cannot be freed, so the log keeps them for its next entries.
  if body and body.head == '' and body.newest <= body.head_at and arena.trees == 1 then body = drop_tree() end
  if not body and to - from <= SHORT_TAIL_BYTES then return end
  local run_bytes = floor((LEAF_ROOM - 1) / form.width) * form.width
  while to - from > run_bytes do
    local run = sub(bytes, from, from + run_bytes - 1)
    local newest = latest - (latest - unpack(form.entry, run, run_bytes - form.width + 1)) % form.time_span
    from = from + run_bytes
    if body then
      local _, units = scan(run, 1, run_bytes + 1, form, newest, NEVER, NEVER)
      body.passed = body.passed - push_leaf(body, string.char(form.code) .. run, units, newest, body.head_at)
    else
      add_tree()
      body = { root = 0, height = 0, newest = newest, passed = 0, head = run, head_at = newest, head_form = form }
    end
  end
end

---The section of the open log.
---@param cost integer? that of one more entry, whose time is `latest`
---@return string
local function pack_log(cost)
  local older = body
      and pack(BODY, body.root, body.height, body.newest, body.passed, body.head_at, body.head_form.code) .. body.head
    or ''
  local length, shape, tail = LOG_BYTES + #older + to - from, window * 64 + form.code, sub(bytes, from, to - 1)
  if not cost then return pack(LOG, length, shape, latest, used, lineage, #older) .. older .. tail end
  -- One call, because making a string is one of the slowest things that Lua does.
  return pack(form.section, '', length + form.width, shape, latest, used, lineage, #older, older, tail, latest, cost)
end

---@param value string
---@param position integer
---@return integer after the position after its section
local function open_log(value, position)
  local length, shape, body_bytes
  length, shape, latest, used, lineage, body_bytes, from = unpack(LOG, value, position)
  local code = shape % 64
  bytes, to, window, form, body = value, position + length, (shape - code) / 64, code ~= 0 and forms[code] or nil, nil
  if body_bytes ~= 0 then
    local root, height, newest, passed, head_at, head_code = unpack(BODY, value, from)
    body = {
      root = root,
      height = height,
      newest = newest,
      passed = passed,
      head = sub(value, from + BODY_BYTES, from + body_bytes - 1),
      head_at = head_at,
      head_form = forms[head_code],
    }
    from = from + body_bytes
  end
  return to
end

---Takes up to `wanted` units off a run's entry of one time.
---@param run string
---@param run_form Form
---@param run_at integer
---@param time integer
---@param wanted integer
---@return string run, integer taken
local function take_from_run(run, run_form, run_at, time, wanted)
  local width = run_form.width
  local low, high = 0, #run / width
  while low < high do
    local middle = (low + high - (low + high) % 2) / 2
    local found, cost = unpack(run_form.entry, run, middle * width + 1)
    found = run_at - (run_at - found) % run_form.time_span
    if found == time then
      local rest = cost > wanted and pack(run_form.entry, time, cost - wanted) or ''
      return sub(run, 1, middle * width) .. rest .. sub(run, (middle + 1) * width + 1), min(cost, wanted)
    end
    if found < time then low = middle + 1 else high = middle end
  end
  return run, 0
end

---@param wanted integer
---@param charged_at integer
---@return integer returned
local function refund_log(wanted, charged_at)
  local returned
  if not body or charged_at > body.newest then
    bytes, returned = take_from_run(sub(bytes, from, to - 1), form, latest, charged_at, wanted)
    from, to = 1, #bytes + 1
  elseif charged_at <= body.head_at then
    body.head, returned = take_from_run(body.head, body.head_form, body.head_at, charged_at, wanted)
  else
    returned = take_units(body.root, body.height, charged_at, function(leaf, newest)
      local run, run_form = read_leaf(leaf)
      local rest, taken = take_from_run(run, run_form, newest, charged_at, wanted)
      write_page(leaf, string.char(run_form.code) .. rest)
      return taken
    end)
  end
  used = used - returned
  return returned
end

---@type Decide
local function decide_log(value, position, rules, action, cost, need, mark, repeats)
  local after, converted = open_log(value, position), nil
  -- A log that comes from version 1 is all tail, however long.
  if window ~= rules.span or to - from > 2 * SHORT_TAIL_BYTES then
    local is_empty = window == 0
    if window ~= rules.span and not is_empty then
      local changed_at = max(latest, rules.since)
      expire(changed_at - min(window, rules.span))
      latest = changed_at
    end
    window = rules.span
    widen(0)
    if action ~= PEEK and not is_empty then
      shorten_tail()
      converted = pack_log()
    end
  end
  local at = rules.now > latest and rules.now or latest
  if action == REFUND then
    local returned = lineage == mark and need > at - window and refund_log(cost, need) or 0
    return returned ~= 0 and pack_log() or converted, after, latest + window, 1, lineage, returned, 0, 0, 0
  end

  local frees_at = expire(at - window) or 0
  local before, limit = used, rules.capacity
  local fits = need == 0 or before + need <= limit
  local to_free = before + ((fits or need > limit) and 1 or need) - limit
  if to_free > 1 and before > 0 then frees_at = time_of_unit(min(to_free, before) - 1) end

  local passed = fits and 1 or 0
  if repeats > 1 and fits then
    passed = min(repeats, limit - before)
    cost = passed
  elseif before + cost > MAX_UNITS then
    cost = MAX_UNITS - before
  end
  local is_charged = fits and action == CHARGE and cost > 0
  local newest_at, newest_cost = 0, 0
  if from < to and (at == latest or not is_charged) then
    newest_at, newest_cost = unpack(form.entry, bytes, to - form.width)
    newest_at = latest - (latest - newest_at) % form.time_span
  elseif before > 0 and not is_charged then
    newest_at = time_of_unit(before - 1)
  end
  if not is_charged then
    return converted, after, latest + window, passed, lineage, before, newest_at, frees_at, limit - before
  end

  latest, used = at, before + cost
  if newest_at == at and newest_cost > 0 then to, cost = to - form.width, cost + newest_cost end
  if cost > form.max_cost then widen(cost) end
  if lineage == 0 then lineage = mark end
  if body or to - from > SHORT_TAIL_BYTES then shorten_tail() end
  return pack_log(cost), after, at + window, passed, lineage, before, at, frees_at, limit - before
end

---@type table<boolean, Decide> by whether the meter is a log
local DECIDE = { [true] = decide_log, [false] = decide_tally }

---Whether the log in this section has pages.
---@param section string
---@return boolean
local function has_pages(section)
  return string.byte(section, LOG_BYTES) ~= 0
end

---A short log with the usage of a long one, in 16 entries that each expire with their newest unit.
---@param section string
---@return string
local function summary_of(section)
  open_log(section, 1)
  local widest, run, last_at, cost = forms[5 * 8 + 4], '', nil, 0
  for step = 1, 16 do
    local units = floor(used * step / 16) - floor(used * (step - 1) / 16)
    if units > 0 then
      local time = time_of_unit(floor(used * step / 16) - 1)
      if time == last_at then run, cost = sub(run, 1, -widest.width - 1), cost + units else cost = units end
      run, last_at = run .. pack(widest.entry, time, cost), time
    end
  end
  bytes, from, to, form, body = run, 1, #run + 1, widest, nil
  return pack_log()
end

