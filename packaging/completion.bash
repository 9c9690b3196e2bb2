# shellcheck shell=bash
# Completes what the command's own --help lists, so it never falls behind.

# Only names that need no quoting are offered, since compgen would expand the others.
_uhca_nodes() {
  "$1" status --json 2>/dev/null | sed -n 's/^      "name": "\([[:alnum:]_.-]*\)",$/\1/p'
}

# The words that may follow. `option` is the word before the cursor.
_uhca_words() {
  local uhca=$1 command=$2 option=$3 current=$4 help line value=''
  help=$("$uhca" "$command" --help 2>/dev/null) || return
  while IFS= read -r line; do
    [[ $line =~ ^\ \ (--[a-z-]+)\ ([^ ]+) && ${BASH_REMATCH[1]} == "$option" ]] &&
      value=${BASH_REMATCH[2]}
  done <<<"$help"

  if [[ $value =~ \{(.*)\} ]]; then
    echo "${BASH_REMATCH[1]//,/ }"
  elif [[ $value && $option == --node ]]; then
    _uhca_nodes "$uhca"
  elif [[ $value && $option == --kernel ]]; then
    apt-cache pkgnames linux-image- 2>/dev/null | grep -x '[[:alnum:].+-]*-amd64'
  elif [[ $value == GROUP ]]; then
    compgen -g | grep -x '[[:alnum:]_.-]*'
  elif [[ $value ]]; then
    return
  elif [[ $current != -* && $COMP_CWORD == 2 && $help =~ Positionals:[^{]*\{([^}]*)\} ]]; then
    echo "${BASH_REMATCH[1]//,/ }"
  elif [[ $current != -* && $help =~ Positionals:.*\ \ (nodes|parts|ports)\  ]]; then
    _uhca_nodes "$uhca"
  else
    sed -n 's/^  \(-[a-z],\)\?\(--[a-z-]*\).*/\2/p' <<<"$help"
  fi
}

_uhca() {
  local uhca=${COMP_WORDS[0]} current=${COMP_WORDS[COMP_CWORD]} words i
  COMPREPLY=()
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then
      _command_offset $((i + 1))
    elif ((i + 1 == COMP_CWORD)); then
      mapfile -t COMPREPLY < <(compgen -c -- "$current")
    fi
    return
  done

  if ((COMP_CWORD == 1)); then
    words="--help --version $("$uhca" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]*\) .*/\1/p')"
  else
    words=$(_uhca_words "$uhca" "${COMP_WORDS[1]}" "${COMP_WORDS[COMP_CWORD - 1]}" "$current")
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _uhca uhca
