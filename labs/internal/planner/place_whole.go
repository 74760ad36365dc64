package planner

import (
	"cmp"
	"fmt"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/labs/internal/record"
)

// setAsideWhole keeps a PF that goes to a guest whole from being used for VFs.
func (p *placer) setAsideWhole(r *nicRequest) error {
	if !r.Whole {
		return nil
	}
	port, err := p.pinnedPort(r)
	if err != nil {
		return err
	}
	if port.whole {
		return problem.Input(port.ShortName+" is given whole to two NICs", "give one of them another `pf:`")
	}
	port.whole = true
	if port.Link == nil && r.hadWhole(port) {
		// The host cannot see what kind of NIC a guest has, but the record shows it.
		port.rdma, port.InfiniBand = r.old.Transport == record.Hardware, r.old.GUID != ""
	}
	switch {
	case len(port.VFs()) > 0 || len(port.reserved) > 0:
		return problem.New(port.ShortName+" has VFs, so it cannot go to a VM whole",
			"take down the labs that use it, or run `hydra vf delete "+port.ShortName+"`")
	case port.Link == nil && p.Host.Network != nil && !r.hadWhole(port):
		return guard.NoInterface(port.Device)
	}
	return checkAssignable(p.baseline, port.Device)
}

func (r *nicRequest) hadWhole(port *port) bool {
	return r.old != nil && r.old.Whole && r.old.PF == port.Address
}

// identifyWhole records the card's own MAC or GUID. The host cannot see it once a
// guest has the card, so it then comes from the earlier record.
func (r *nicRequest) identifyWhole() error {
	const guidLength = len("02:00:00:00:00:00:00:00")
	switch link := r.port.Link; {
	case link == nil && r.hadWhole(r.port):
		r.placed.MAC, r.placed.GUID = r.old.MAC, r.old.GUID
	case link == nil:
	case r.port.InfiniBand && len(link.MAC) < guidLength:
		return problem.New(fmt.Sprintf("%s does not show its port's GUID", r.port.ShortName), "load ib_ipoib on the host")
	case r.port.InfiniBand:
		// An IPoIB hardware address ends with the port's GUID.
		r.placed.GUID = link.MAC[len(link.MAC)-guidLength:]
	default:
		r.placed.MAC = cmp.Or(link.PermanentMAC, link.MAC)
	}
	return nil
}
