package planner

import (
	"fmt"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/labs/internal/record"
)

// setAsideWhole keeps the PFs that go to guests whole from being used for VFs.
func (p *planner) setAsideWhole(all []wish) error {
	for _, w := range all {
		if !w.Whole {
			continue
		}
		pf, err := p.findPF(w)
		if err != nil {
			return err
		}
		port := p.portOf(pf)
		if port.whole {
			return problem.Input(port.name+" is given whole to two NICs", "give one of them another `pf:`")
		}
		port.whole = true
		if port.link == nil && w.hadWhole(port) {
			port.rdma, port.infiniBand = w.old.Transport == record.Hardware, w.old.GUID != ""
		}
		if err := p.checkWhole(w, port); err != nil {
			return err
		}
	}
	return nil
}

func (w wish) hadWhole(port *port) bool {
	return w.old != nil && w.old.Whole && w.old.PF == port.Address
}

func (p *planner) checkWhole(w wish, port *port) error {
	switch {
	case len(port.vfs) > 0 || len(port.reserved) > 0:
		return problem.New(port.name+" has VFs, so it cannot go to a VM whole", "take down the labs that use it, or run `hydra vf delete "+port.name+"`")
	case port.link == nil && p.Host.Network != nil && !w.hadWhole(port):
		return guard.NoInterface(port.Device)
	}
	return p.assignable(port.Device)
}

// identifyWhole reads the card's own identity, which the host cannot see once a
// guest has it.
func (p *planner) identifyWhole(w wish, port *port) error {
	const guidLength = len("02:00:00:00:00:00:00:00")
	switch link := port.link; {
	case link == nil && w.hadWhole(port):
		w.placed.MAC, w.placed.GUID = w.old.MAC, w.old.GUID
	case link == nil:
	case port.infiniBand && len(link.MAC) < guidLength:
		return problem.New(fmt.Sprintf("%s does not show its port's GUID", port.name), "load ib_ipoib on the host")
	case port.infiniBand:
		w.placed.GUID = link.MAC[len(link.MAC)-guidLength:]
	case link.PermanentMAC != "":
		w.placed.MAC = link.PermanentMAC
	default:
		w.placed.MAC = link.MAC
	}
	return nil
}
