-- The quick path: a request that passes, on a key that has this process's meters, and that needs no
-- page. It takes half the time of the general path, which is not even set up until a call needs it.

---Charges a log, if the request fits and nothing else has to change.
---@param value string
---@param position integer
---@param done string the new sections before this one
---@param part Part
---@param repeats integer
---@param report integer
---@return string? done, integer? after, integer? ends_at
local function admit_to_log(value, position, done, part, repeats, report)
  local length, shape, latest, used, lineage, body_bytes, from = unpack(LOG, value, position)
  local rules, cost, after = part.rules, part.cost, position + length
  local window, at = rules.span, rules.now
  if shape == 0 then shape = window * 64 + 8 * math.ceil(#string.format('%x', window - 1) / 2) + 1 end
  local code = shape - window * 64
  if code < 0 or code >= 64 then return end
  if at < latest then at = latest end

  -- The oldest entries are those of the head if there is one, and the tail follows it directly.
  local form, to, body = forms[code], after, ''
  local first_form, first_at, stop = form, latest, after
  if body_bytes ~= 0 then
    local head_at, head_code = unpack('<I6B', value, from + BODY_BYTES - 7)
    body, first_form, first_at = sub(value, from, from + BODY_BYTES - 1), forms[head_code], head_at
    stop, from = from + body_bytes, from + BODY_BYTES
    if to - stop >= LEAF_ROOM then return end
  elseif to - from > SHORT_TAIL_BYTES then
    return
  end
  local oldest, cutoff = 0, at - window
  while from < stop do
    local time, units, next_entry = unpack(first_form.entry, value, from)
    time = first_at - (first_at - time) % first_form.time_span
    if time > cutoff then
      oldest = time
      break
    end
    from, used = next_entry, used - units
  end
  if body_bytes ~= 0 then
    if from == stop then return end
    body_bytes = BODY_BYTES + stop - from
  end

  local room = rules.capacity - used
  if cost > room then return end
  if repeats > 1 then cost = repeats < room and repeats or room end
  local entry_cost = cost
  if at == latest and to > (body_bytes ~= 0 and stop or from) then
    local time, units = unpack(form.entry, value, to - form.width)
    if time == at % form.time_span then to, entry_cost = to - form.width, cost + units end
  end
  if entry_cost > form.max_cost then return end
  if lineage == 0 then lineage = part.mark end
  numbers[report], numbers[report + 1], numbers[report + 2] = repeats > 1 and cost or 1, lineage, used
  numbers[report + 3], numbers[report + 4] = at, oldest
  length = LOG_BYTES + #body + to - from + form.width
  return pack(form.section, done, length, shape, at, used + cost, lineage, body_bytes, body, sub(value, from, to - 1), at, entry_cost),
    after,
    at + window
end

---Charges an item's meters and stores the key.
---@param item Item
---@param index integer the key's position
---@param value string all of a short value, or the start of a long one
---@param repeats integer
---@param report integer
---@return any is_done nothing has been written otherwise
local function admit_quickly(item, index, value, repeats, report)
  if value == '' then
    local label, seeds = read_introduction(index)
    if #seeds > 0 then return end
    value = new_front(item.layout, label)
  end
  local kind, signature, expires_at, position = unpack(FRONT, value)
  local front_at, room = 0, nil
  if kind == LONG then
    local _, length
    kind, front_at, room, _, _, _, length = unpack(LONG_HEADER, value)
    if front_at + length > #value then return end
    value = sub(value, front_at + 1, front_at + length)
    kind, signature, expires_at, position = unpack(FRONT, value)
  end
  if kind ~= SHORT or signature ~= item.signature then return end

  -- The sections from `start` on are made anew in `done`.
  local start, slot, done, ends_at = position, 1, '', 0
  for order = 1, #item do
    local part = item[order]
    for _ = slot, part.slot - 1 do
      local after = position + unpack('<H', value, position)
      done, position = done .. sub(value, position, after - 1), after
    end
    local part_ends_at
    if part.rules.is_log then
      done, position, part_ends_at = admit_to_log(value, position, done, part, repeats, report)
      if not done then return end
    else
      local section
      section, position, part_ends_at, numbers[report], numbers[report + 1], numbers[report + 2], numbers[report + 3], numbers[report + 4] =
        decide_tally(value, position, part.rules, CHARGE, part.cost, part.need, part.mark, repeats)
      if numbers[report] == 0 then return end
      done = done .. section
    end
    if part_ends_at > ends_at then ends_at = part_ends_at end
    slot, report = part.slot + 1, report + 5
  end
  if position <= #value then done = done .. sub(value, position) end

  local key, length = KEYS[index], start - 1 + #done
  if ends_at <= expires_at and (length == #value or length > #value and not room) then
    -- Writing in place spares both this script and the server a copy.
    call('SETRANGE', key, text(front_at + start - 1), done)
    return true
  end
  local lifetime
  if ends_at > expires_at then
    -- Guards and departed meters are dropped at a renewal, by the general path.
    if unpack('<I3', value, FRONT_BYTES + 1) ~= 0 then return end
    expires_at = expiry_for(ends_at, item.clock.now)
    lifetime = text(max(expires_at - item.clock.now, 0) + item.clock.grace)
  end
  done = pack(FRONT, SHORT, signature, expires_at, start) .. sub(value, FRONT_BYTES + 1, start - 1) .. done
  if not room then return lifetime and call('SET', key, done, 'PX', lifetime) or call('SET', key, done, 'KEEPTTL') end
  if length > room or front_at ~= LONG_HEADER_BYTES then return end
  call('SETRANGE', key, text(LONG_HEADER_BYTES - 3), pack('<I3', length) .. done)
  return not lifetime or call('PEXPIRE', key, lifetime)
end

