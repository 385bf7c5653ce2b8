# The package bash-completion loads this file when `muster` is first completed. The program writes
# the script itself, so that the script always has the flags of the installed version.
eval "$(muster completion bash)"
