// Package supervise ties a command on another machine to the ssh connection that started it.
package supervise

// Script is a shell script that prints Started and then runs its arguments as a command. It kills the
// command when its own input closes, because sshd leaves a command running when the connection is lost.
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

// Started marks where a command's output begins, after whatever a login script printed.
const Started = "+hydra+"
