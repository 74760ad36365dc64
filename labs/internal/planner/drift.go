package planner

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"hydra/internal/base/problem"
	"hydra/labs/internal/record"
	"hydra/vm"
)

// cardAt is empty where there is no device.
func (p *planner) cardAt(address string) (card record.Card) {
	digest := func(value any) string { return fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, value))) }
	if device := p.Host.Topology.Device(address); device != nil {
		if card.Model = fmt.Sprintf("%04x:%04x", device.VendorID, device.DeviceID); device.Serial != 0 {
			card.Serial = digest(device.Serial)
		}
	}
	if _, link := p.Host.Network.Port(address); link != nil && link.PermanentMAC != "" && !link.InfiniBand {
		card.MAC = digest(link.PermanentMAC)
	}
	return card
}

// checkCards keeps a VM from getting whatever sits at its old address now. A
// capture is not judged, since its serial numbers may have been replaced.
func (p *planner) checkCards() error {
	if p.isCapture() {
		return nil
	}
	differ := func(was, is string) bool { return was != "" && is != "" && was != is }
	for _, name := range slices.Sorted(maps.Keys(p.existing)) {
		cards := p.existing[name].Cards
		for _, address := range slices.Sorted(maps.Keys(cards)) {
			was, is := cards[address], p.cardAt(address)
			if was.Model == is.Model && !differ(was.Serial, is.Serial) && !differ(was.MAC, is.MAC) {
				continue
			}
			now := "another card (" + is.Model + ") is there now"
			if is.Model == "" {
				now = "nothing is there now"
			}
			return problem.New(fmt.Sprintf("cards have moved: %s had the card %s at %s, and %s", name, was.Model, address, now), p.startAfresh())
		}
	}
	return nil
}

func (p *planner) recordCards() error {
	for _, machine := range p.Machines {
		old := cmp.Or(p.existing[machine.Name], &record.Machine{})
		if machine.Repairs = old.Repairs; p.robbed[machine.Name] {
			machine.Repairs++
		}
		if p.isCapture() {
			machine.Cards = old.Cards
			continue
		}
		addresses := slices.Concat(machine.GPUs, machine.NVSwitches)
		for _, nic := range machine.NICs {
			if nic.PF != "" {
				addresses = append(addresses, nic.PF)
			}
		}
		machine.Cards = map[string]record.Card{}
		for _, address := range addresses {
			// The earlier one knows the MAC of a PF that a guest has by now.
			machine.Cards[address] = cmp.Or(old.Cards[address], p.cardAt(address))
		}
	}
	return nil
}

// lacksDevice says whether someone has detached what the lab gave a VM.
func (p *planner) lacksDevice(machine *record.Machine) bool {
	domain := p.Host.Libvirt.Domain(machine.Domain())
	for address := range p.addressesOf(machine) {
		if address != "" && !slices.ContainsFunc(domain.Functions, func(f vm.Function) bool {
			return f.Address == address && f.Persistent && (f.Live || !domain.Active)
		}) {
			return true
		}
	}
	return false
}

// checkPaused leaves alone a guest that someone, or a full disk, has stopped in its tracks.
func (p *planner) checkPaused() error {
	for _, machine := range p.Machines {
		if p.keepsRunning(machine) && p.Host.Libvirt.Domain(machine.Domain()).State == "paused" {
			return problem.New(machine.Name+" is paused, by someone or by a full disk",
				fmt.Sprintf("see `virsh domstate --reason %s`, and run `virsh resume %[1]s`", machine.Domain()))
		}
	}
	return nil
}
