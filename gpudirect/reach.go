package gpudirect

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"hydra/gpudirect/internal/memory"
)

// reach spares the minutes that a test takes to give up on a silent peer.
func (l *ladder) reach(ctx context.Context) bool {
	const headers, noReply = 28, 1
	from, to := l.ends[0], l.ends[1]
	ping := func(bytes int) (int, error) {
		ctx, cancel := context.WithTimeout(ctx, askLimit)
		defer cancel()
		output, exitCode, err := from.shell(ctx, `ping -c 1 -w 10 -M do -s "$1" -I "$2" "$3"`, strconv.Itoa(bytes-headers), from.Address.String(), to.Address.String())
		if strings.Contains(output, "is unreachable") || strings.Contains(output, "Cannot assign") {
			exitCode = noReply
		}
		return exitCode, err
	}
	if !from.Address.IsValid() || !to.Address.IsValid() {
		l.skip(RungReach, "the port has no IP address", "")
		return true
	}
	full, err := ping(max(min(from.mtu, to.mtu), 576))
	small := full
	if err == nil && full != 0 {
		small, err = ping(64)
	}
	if err == nil && small != 0 && small != noReply {
		l.skip(RungReach, from.Name+" has no ping that can forbid fragments", "install iputils")
		return true
	} else if err == nil && small == noReply {
		err = &memory.Trouble{
			Cause: fmt.Sprintf("%s (%s) cannot be reached by ping", to.Name, to.Address),
			Fix:   "check that both sides are on one VLAN, that their ports are cabled together, and that no firewall is in the way",
		}
	}
	switch {
	case !l.record(RungReach, nil, err):
		return false
	case from.mtu == 0 || to.mtu == 0:
		l.skip(RungMTU, "the interface's MTU is not shown", "")
		return true
	case from.mtu != to.mtu:
		err = &memory.Trouble{Cause: fmt.Sprintf("the MTU is %d on %s and %d on %s", from.mtu, from.Name, to.mtu, to.Name), Fix: "give both ends one MTU"}
	case full != 0:
		err = &memory.Trouble{Cause: fmt.Sprintf("small packets arrive, and those of %d bytes do not", from.mtu), Fix: "raise the MTU of the PFs and of every switch port between them"}
	}
	return l.record(RungMTU, nil, err)
}
