-- A script for wrk. The header `item` is a format for one key's JSON, and `count` says how many go in a request.

---@type string[], integer
local requests, sent = {}, 0

function init()
  local item, count = wrk.headers.item, tonumber(wrk.headers.count)
  wrk.headers.item, wrk.headers.count, wrk.headers['Content-Type'] = nil, nil, 'application/json'
  for first = 1, 10000, count do
    local items = {}
    for key = first, first + count - 1 do items[#items + 1] = item:format(key) end
    local body = count == 1 and items[1] or '[' .. table.concat(items, ',') .. ']'
    requests[#requests + 1] = wrk.format('POST', nil, nil, body)
  end
end

---@return string
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
