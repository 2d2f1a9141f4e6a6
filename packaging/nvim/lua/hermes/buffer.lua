-- Scratch buffers that only the plugin writes to.

local M = {}

---@param name string
---@param filetype string
---@param keys table<string, { [1]: string, [2]: fun() }> Each with its description.
---@return integer
function M.create(name, filetype, keys)
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_name(buffer, "hermes://" .. name)
  vim.bo[buffer].bufhidden = "wipe"
  vim.bo[buffer].modifiable = false
  vim.bo[buffer].undolevels = -1
  keys.q = { "close", function() vim.api.nvim_buf_delete(buffer, { force = true }) end }
  for key, action in pairs(keys) do
    vim.keymap.set("n", key, action[2], { buffer = buffer, nowait = true, desc = action[1] })
  end
  vim.bo[buffer].filetype = filetype
  return buffer
end

--- Goes to the buffer's window in this tab, or else splits one off.
---@param buffer integer
---@param modifiers string Such as `vertical`.
function M.show(buffer, modifiers)
  local window = vim.fn.bufwinid(buffer)
  if window == -1 then
    vim.cmd(("%s sbuffer %d"):format(modifiers, buffer))
  else
    vim.api.nvim_set_current_win(window)
  end
end

---@param buffer integer
---@param from integer The first line to replace, from 0.
---@param lines string[]
function M.write(buffer, from, lines)
  vim.bo[buffer].modifiable = true
  vim.api.nvim_buf_set_lines(buffer, from, -1, false, lines)
  vim.bo[buffer].modifiable = false
end

return M
