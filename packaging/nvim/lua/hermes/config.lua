-- The options of `setup`.

---@class hermes.Options
---@field command? string The `hermes` program.
---@field profile? string Without it, the one that is active when the plugin first connects.

local M = {}

---@type hermes.Options
M.options = { command = "hermes" }

---@param options hermes.Options
function M.set(options)
  for name, value in pairs(options) do
    if name ~= "command" and name ~= "profile" then
      error(("hermes: `%s` is no option; there are `command` and `profile`"):format(name), 0)
    elseif type(value) ~= "string" then
      error(("hermes: the option `%s` must be a string"):format(name), 0)
    end
  end
  M.options = vim.tbl_extend("force", M.options, options)
end

return M
