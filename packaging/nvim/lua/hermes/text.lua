-- Text on its way to the daemon, and text from models and tools on its way to the screen.

local M = {}

--- The well-formed sequences of more than one byte.
local SEQUENCES = {
  "^[\194-\223][\128-\191]",
  "^\224[\160-\191][\128-\191]",
  "^[\225-\236\238\239][\128-\191][\128-\191]",
  "^\237[\128-\159][\128-\191]",
  "^\240[\144-\191][\128-\191][\128-\191]",
  "^[\241-\243][\128-\191][\128-\191][\128-\191]",
  "^\244[\128-\143][\128-\191][\128-\191]",
}

--- A buffer may hold any bytes, and JSON only UTF-8.
---@param bytes string
---@return string
function M.utf8(bytes)
  return (bytes:gsub("[\128-\255][\128-\191]*", function(run)
    for _, sequence in ipairs(SEQUENCES) do
      local valid = run:match(sequence)
      if valid then
        return valid .. ("\u{fffd}"):rep(#run - #valid)
      end
    end
    return "\u{fffd}"
  end))
end

--- Characters that have no width, reorder text, or only look like a space.
local HIDDEN = {
  { 0x80, 0xa0 }, { 0xad, 0xad }, { 0x34f, 0x34f }, { 0x61c, 0x61c }, { 0x115f, 0x1160 },
  { 0x1680, 0x1680 }, { 0x180b, 0x180f }, { 0x2000, 0x200f }, { 0x2028, 0x202f }, { 0x205f, 0x206f },
  { 0x2800, 0x2800 }, { 0x3000, 0x3000 }, { 0x3164, 0x3164 }, { 0xfe00, 0xfe0f }, { 0xfeff, 0xfeff },
  { 0xffa0, 0xffa0 }, { 0xe0000, 0xe0fff },
}

--- Controls other than line ends and tabs become their pictures, such as ␛.
---@param text string
---@return string
function M.inert(text)
  return (text:gsub("[%z\1-\8\11-\31]", function(control)
    return "\226\144" .. string.char(128 + control:byte())
  end))
end

--- For a command that awaits approval: nothing in it stays unseen.
---@param text string
---@return string
function M.exact(text)
  return (M.inert(text):gsub("\t", "␉"):gsub("[\194-\244][\128-\191]+", function(character)
    local code = vim.fn.char2nr(character)
    for _, range in ipairs(HIDDEN) do
      if code >= range[1] and code <= range[2] then
        return ("<U+%04X>"):format(code)
      end
    end
  end))
end

---@param text string
---@param most integer Characters.
---@return string
function M.line(text, most)
  local line = M.inert(vim.trim((text:sub(1, most * 8):gsub("%s+", " "))))
  local head = vim.fn.strcharpart(line, 0, most)
  return #head < #line and head .. "…" or line
end

---@param text string
---@return string[]
function M.lines(text)
  return vim.split(M.inert((text:gsub("\r\n", "\n"))), "\n", { plain = true, trimempty = true })
end

---@param message string
---@param level? integer
function M.notify(message, level)
  vim.notify("hermes: " .. M.inert(message), level)
end

return M
