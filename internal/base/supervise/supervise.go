// Package supervise ties a command on another machine to the ssh connection that started it.
package supervise

// Script runs its arguments as a command. It ends its command when its own input closes, which
// sshd does not. It first prints Started.
const Script = `exec 3<&0
printf ` + Started + `
"$@" </dev/null 3<&- &
command=$!
{ read -r _ <&3; kill $command; } >/dev/null 2>&1 &
watcher=$!
wait $command
status=$?
kill $watcher 2>/dev/null
exit $status`

// Started follows whatever a login script prints.
const Started = "+hydra+"
