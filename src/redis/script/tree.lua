-- The middle of a long log, as a tree of pages. A leaf holds a run of entries. A node holds a record
-- for each child, with the units below it and the time of its newest entry. So finding a time or a
-- unit, and taking units back, each visit one page of each level: four for a million entries.
--
-- Leaves whose entries have expired stay until a new leaf needs their page. So no call has more to
-- do because much has expired.

local RECORD, RECORD_BYTES = '<dI6I4', 18
local NODE_ROOM = 28 * RECORD_BYTES

---@class Tree
---@field root integer 0 if there are no leaves
---@field height integer levels of nodes
---@field newest integer the time of the newest leaf

---Finds the first leaf that is newer than `time`, or the first that ends past `units`.
---@param tree Tree
---@param time number
---@param units number
---@return integer before the units of all earlier leaves
---@return integer? leaf, integer? units, integer? newest
local function find_leaf(tree, time, units)
  local before, page, sum, newest = 0, tree.root, 0, 0
  for _ = 1, tree.height do
    local node, position = read_page(page, NODE_ROOM), 1
    while true do
      if position > #node then return before end
      sum, newest, page, position = unpack(RECORD, node, position)
      if newest > time or before + sum > units then break end
      before = before + sum
    end
  end
  return before, page, sum, newest
end

---@param content string
---@return integer page
local function new_node(content)
  local page = arena.free
  if page == 0 then page = new_page(NODE_ROOM) else arena.free = unpack('<I4', read_page(page, 4)) end
  write_page(page, content)
  return page
end

---Takes the first leaf out from under a node, unless it is newer than `time`.
---@param page integer
---@param height integer
---@param time integer
---@return integer? leaf, integer? units, boolean? is_emptied
local function take_first_leaf(page, height, time)
  local node = read_page(page, NODE_ROOM)
  local sum, newest, child = unpack(RECORD, node)
  local leaf, units, is_gone = newest <= time and child or nil, sum, true
  if height > 1 then leaf, units, is_gone = take_first_leaf(child, height - 1, time) end
  if not leaf then return end
  node = (is_gone and '' or pack(RECORD, sum - units, newest, child)) .. sub(node, RECORD_BYTES + 1)
  if node == '' then
    write_page(page, pack('<I4', arena.free))
    arena.free = page
  else
    write_page(page, node)
  end
  return leaf, units, node == ''
end

---Adds a leaf under a node.
---@param page integer
---@param height integer
---@param leaf integer
---@param units integer
---@param newest integer
---@return integer? sibling a new node with only that leaf under it, if this one is full
local function add_last_leaf(page, height, leaf, units, newest)
  local node, child = read_page(page, NODE_ROOM), leaf
  if height > 1 then
    local sum, _, last = unpack(RECORD, node, #node - RECORD_BYTES + 1)
    child = add_last_leaf(last, height - 1, leaf, units, newest)
    if not child then
      return write_page(page, sub(node, 1, -RECORD_BYTES - 1) .. pack(RECORD, sum + units, newest, last))
    end
  end
  local record = pack(RECORD, units, newest, child)
  if #node >= NODE_ROOM then return new_node(record) end
  write_page(page, node .. record)
end

---Adds a leaf, on the page of the first one if that is no newer than `spent_through`.
---@param tree Tree
---@param content string
---@param units integer
---@param newest integer
---@param spent_through integer
---@return integer units those of the leaf that has gone
local function push_leaf(tree, content, units, newest, spent_through)
  local leaf, gone, is_emptied
  if tree.root ~= 0 then leaf, gone, is_emptied = take_first_leaf(tree.root, tree.height, spent_through) end
  leaf = leaf or new_page(LEAF_ROOM)
  write_page(leaf, content)
  if tree.root == 0 or is_emptied then
    tree.root, tree.height = new_node(pack(RECORD, units, newest, leaf)), 1
  else
    local sibling = add_last_leaf(tree.root, tree.height, leaf, units, newest)
    if sibling then
      local first = pack(RECORD, find_leaf(tree, math.huge, math.huge), tree.newest, tree.root)
      tree.root, tree.height = new_node(first .. pack(RECORD, units, newest, sibling)), tree.height + 1
    end
  end
  tree.newest = newest
  return gone or 0
end

---Has `take` remove units from the leaf that covers `time`, and lowers the sums above it. Nothing
---may read the tree afterwards, as the pages in memory keep the old sums.
---@param page integer
---@param height integer
---@param time integer
---@param take fun(leaf: integer, newest: integer): integer
---@return integer units
local function take_units(page, height, time, take)
  local node = read_page(page, NODE_ROOM)
  local low, high = 0, #node / RECORD_BYTES - 1
  while low < high do
    local middle = (low + high - (low + high) % 2) / 2
    if unpack('<I6', node, middle * RECORD_BYTES + 9) < time then low = middle + 1 else high = middle end
  end
  local sum, newest, child = unpack(RECORD, node, low * RECORD_BYTES + 1)
  local units = height == 1 and take(child, newest) or take_units(child, height - 1, time, take)
  if units ~= 0 then write_range(page + 2 + low * RECORD_BYTES, pack('<d', sum - units)) end
  return units
end

