-- Reading and writing a user's value.
--
-- A short value is only a *front*, which has a section for each meter. A long value also has pages,
-- which hold the middle of long logs. A decision reads the front and a few pages. Its writes are
-- held back until all its limits have passed.

---The pages of a long value.
---@class Arena
---@field front_at integer
---@field front_room integer
---@field size integer
---@field free integer
---@field trees integer
---@field pages table<integer, string> those that have been read or written, by offset
---@field writes (integer|string)[] offsets and bytes, in turn

-- The key that is open, how much of it the first read takes, and its pages if it has any.
---@type string, integer, Arena?
local key, first_bytes, arena

---@param from integer
---@param length integer
---@return string
local function read_range(from, length)
  return call('GETRANGE', key, text(from), text(from + length - 1))
end

---Opens a long value.
---@param value string its start
---@return string front
local function open_pages(value)
  local _, at, room, size, free, trees, length = unpack(LONG_HEADER, value)
  arena = { front_at = at, front_room = room, size = size, free = free, trees = trees, pages = {}, writes = {} }
  return at + length <= #value and sub(value, at + 1, at + length) or read_range(at, length)
end

---Notes that one more log has pages.
local function add_tree()
  arena = arena
    or {
      front_at = LONG_HEADER_BYTES,
      front_room = first_bytes - LONG_HEADER_BYTES,
      size = first_bytes,
      free = 0,
      trees = 0,
      pages = {},
      writes = {},
    }
  arena.trees = arena.trees + 1
end

---Notes that a log has given up its pages. They are freed once no log has any.
local function drop_tree()
  arena.trees = arena.trees - 1
  if arena.trees == 0 then arena = nil end
end

---@param room integer
---@return integer page
local function new_page(room)
  arena.size = arena.size + 2 + room
  return arena.size - 2 - room
end

---@param page integer
---@param room integer
---@return string
local function read_page(page, room)
  local content = arena.pages[page] or unpack('<Hc0', read_range(page, 2 + room))
  arena.pages[page] = content
  return content
end

---@param offset integer
---@param bytes string
local function write_range(offset, bytes)
  local writes = arena.writes
  writes[#writes + 1] = offset
  writes[#writes + 1] = bytes
end

---@param page integer
---@param content string
local function write_page(page, content)
  arena.pages[page] = content
  write_range(page, pack('<H', #content) .. content)
end

---Stores the open key.
---@param front string empty to delete the key
---@param lifetime string? milliseconds, if the time to live needs renewing
local function store(front, lifetime)
  if front == '' then return call('DEL', key) end
  if not arena then
    if lifetime then return call('SET', key, front, 'PX', lifetime) end
    return call('SET', key, front, 'KEEPTTL')
  end
  if #front > arena.front_room then arena.front_at, arena.front_room = new_page(2 * #front), 2 * #front end
  local header =
    pack(LONG_HEADER, LONG, arena.front_at, arena.front_room, arena.size, arena.free, arena.trees, #front)
  if arena.front_at == LONG_HEADER_BYTES then header = header .. front else write_range(arena.front_at, front) end
  local writes = arena.writes
  for index = 1, #writes, 2 do call('SETRANGE', key, text(writes[index]), writes[index + 1]) end
  call('SETRANGE', key, '0', header)
  if lifetime then call('PEXPIRE', key, lifetime) end
end

