# shellcheck shell=bash
# Completes shuffled and shuffle-ctl from their own help, so that it cannot fall behind.
_shuffled_complete() {
  local word help path=()
  help=$("$1" --help)
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if _shuffled_commands <<<"$help" | grep -qxF -- "$word"; then
      path+=("$word")
      help=$("$1" "${path[@]}" --help)
    fi
  done
  if [[ $2 == -* ]]; then
    help=$(grep -oE -- '^ +(-[a-z], +)?--[a-z-]+' <<<"$help" | grep -oE -- '--[a-z-]+')
  else
    help=$(_shuffled_commands <<<"$help")
  fi
  mapfile -t COMPREPLY < <(compgen -W "$help" -- "$2")
}

_shuffled_commands() { sed -nE '/^SUBCOMMANDS:/,$s/^  ([a-z]+) .*/\1/p'; }

complete -o default -F _shuffled_complete shuffled shuffle-ctl
