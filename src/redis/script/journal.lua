-- Reads or extends the journal of overrides, which is a header and then records. The header is a
-- number that changes when the journal is rewritten, the length of the whole, and a checksum.
--
-- ARGV[1] is the header that the client has read up to. If the journal has moved on, nothing is
-- written, and the reply is 0, the header and the records that the client lacks. Otherwise the reply
-- is 1, and a new header in ARGV[2] is written, with the records in ARGV[3].

---@type string, string
local key, known = KEYS[1], ARGV[1]
local header = redis.call('GETRANGE', key, '0', '15')

---@param other string
---@return string? offset where the records after `known` start, if `other` continues that journal
local function continues(other)
  if #known == 16 and string.sub(other, 1, 8) == string.sub(known, 1, 8) then
    return string.format('%d', (struct.unpack('<I4', known, 9)))
  end
end

if header ~= known then return { 0, header, redis.call('GETRANGE', key, continues(header) or '16', '-1') } end
if ARGV[2] then
  local offset = continues(ARGV[2])
  if offset then
    redis.call('SETRANGE', key, offset, ARGV[3])
    redis.call('SETRANGE', key, '0', ARGV[2])
  else
    redis.call('SET', key, ARGV[2] .. ARGV[3])
  end
end
return { 1, header, '' }
