package labfile

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"hydra/internal/base/text"
	"hydra/internal/change/policy"
	"hydra/vf"
)

// reader builds a Lab, and remembers what may be given only once in it.
type reader struct {
	lab *Lab
	// holders maps each address, MAC, GUID and GPU to the VM or host that has it.
	holders map[string]string
}

// readLab builds a Lab from the file's root. The result is valid only if no mistake was recorded.
func readLab(root cursor) *Lab {
	r := &reader{lab: &Lab{}, holders: map[string]string{}}
	if root.fromLaterVersion() {
		return nil
	}
	// The sections depend on each other, so they are read in order afterwards.
	sections := map[string]cursor{}
	keep := func(c cursor) { sections[c.path] = c }
	root.read(fields{
		"version":    into(new(string), oneOf("1", "1.0")),
		"name":       keep,
		"networks":   keep,
		"defaults":   keep,
		"hosts":      keep,
		"vms":        keep,
		"management": keep,
		"verify":     func(c cursor) { c.read(thresholdFields(&r.lab.Thresholds)) },
	})
	require := func(key, example string) (cursor, bool) {
		section, ok := sections[key]
		if !ok || section.isEmpty() || (section.isMapping() && key != "name" && len(section.pairs()) == 0) {
			root.fail("the lab has no %s; add `%s: %s`", key, key, example)
			return section, false
		}
		return section, true
	}
	if name, ok := require("name", "mylab"); ok {
		into(&r.lab.Name, parseName)(name)
	}
	if networks, ok := require("networks", "{rdma: {subnet: 192.168.100.0/24}}"); ok {
		entries := networks.pairs()
		if len(entries) > maxNetworks {
			networks.fail("a lab can have %d networks at most, not %d", maxNetworks, len(entries))
			return nil
		}
		for _, entry := range entries {
			r.readNetwork(entry)
		}
	}
	if section, ok := sections["management"]; ok {
		into(&r.lab.Management, r.parseManagement)(section)
	}
	if section, ok := sections["hosts"]; ok {
		r.readHosts(section)
	}
	defaults := VM{CPUs: 2, Memory: 2 * units.GiB, User: "hydra"}
	if section, ok := sections["defaults"]; ok {
		section.read(r.vmFields(&defaults))
	}
	if _, given := sections["vms"]; given || len(r.lab.Hosts) == 0 {
		if vms, ok := require("vms", "{vm1: {}, vm2: {}}"); ok {
			r.readVMs(vms, defaults)
		}
	}
	r.markSpanning()
	return r.lab
}

// fromLaterVersion says whether the file is for a newer hydra, and records that as a mistake. It is checked first,
// so that such a file's new keys are not reported as unknown.
func (c cursor) fromLaterVersion() bool {
	entry := find(c.pairs(), "version")
	if entry == nil {
		return false
	}
	version, _ := strconv.Atoi(entry.value.node.Value)
	if version > Version {
		entry.value.fail("this hydra reads lab files up to version %d, not %d; use a newer hydra", Version, version)
	}
	return version > Version
}

func (r *reader) parseManagement(typed string) (Management, error) {
	if on, err := text.ParseSwitch(typed); err == nil || strings.EqualFold(typed, "auto") {
		return Management{Off: err == nil && !on}, nil
	}
	subnet, err := parseSubnet(typed)
	if err != nil {
		return Management{}, fmt.Errorf("%q is not auto, off, or an IPv4 subnet such as 10.99.0.0/24", typed)
	}
	for _, network := range r.lab.Networks {
		if network.Subnet.Overlaps(subnet) {
			return Management{}, fmt.Errorf("%s overlaps the network %s; give it a subnet of its own", subnet, network.Name)
		}
	}
	return Management{Subnet: subnet}, nil
}

func (r *reader) readNetwork(entry pair) {
	network := &Network{Device: Auto}
	into(&network.Name, parseName)(entry.key)
	known := policyFields(&network.Policy)
	known["subnet"] = into(&network.Subnet, parseSubnet)
	known["device"] = into(&network.Device, oneOf(Auto, VF, Virtio))
	known["mtu"] = into(&network.MTU, policy.ParseMTU)
	known["ipoib_mode"] = into(&network.Mode, oneOf("datagram", "connected"))
	known["pf"] = into(&network.PF, parseText)
	known["mac_range"] = into(&network.MACs, policy.ParseMACRange)
	known["guid_range"] = into(&network.GUIDs, policy.ParseGUIDRange)
	entry.value.read(known)

	if find(entry.value.pairs(), "subnet") == nil {
		entry.value.fail("the network has no subnet; add `subnet: 192.168.100.0/24`")
	}
	if network.Mode == "datagram" && network.MTU > 4092 {
		entry.value.fail("datagram mode carries an MTU of 4092 at most; lower `mtu`, or use `ipoib_mode: connected`")
	}
	for _, other := range r.lab.Networks {
		if other.Subnet.Overlaps(network.Subnet) {
			entry.value.fail("%s overlaps %s of the network %s; give each network a subnet of its own",
				network.Subnet, other.Subnet, other.Name)
			break
		}
	}
	r.lab.Networks = append(r.lab.Networks, network)
}

// policyFields returns the keys of a VF's policy, which a network and a NIC share.
func policyFields(settings *vf.Settings) fields {
	known := fields{}
	for _, key := range policy.Keys {
		known[key.Name] = scalar(func(text string) error { return key.Set(settings, text) })
	}
	return known
}

func (r *reader) readVMs(section cursor, defaults VM) {
	entries := section.pairs()
	if len(entries) > maxVMs {
		section.fail("a lab can have %d VMs at most, not %d", maxVMs, len(entries))
		return
	}
	for _, entry := range entries {
		machine := defaults
		into(&machine.Name, parseName)(entry.key)
		var nics []cursor
		known := r.vmFields(&machine)
		known["nics"] = func(c cursor) { nics = c.oneOrMore() }
		entry.value.read(known)

		r.checkHostOf(entry.value, &machine)
		if machine.Image.Name == "" {
			entry.value.fail("the VM has no image; add `image: debian-13.qcow2` here or under defaults")
		}
		for _, nic := range nics {
			r.readNIC(nic, &machine)
		}
		if len(nics) == 0 {
			for _, network := range r.lab.Networks {
				for range max(1, len(machine.GPUs)) {
					machine.add(&NIC{Network: network, PF: network.PF, Policy: network.Policy})
				}
			}
		}
		if len(machine.NICs) > maxNICsPerVM {
			entry.value.fail("a VM can have %d NICs at most, not %d", maxNICsPerVM, len(machine.NICs))
		}
		r.check(entry.value, &machine)
		r.lab.VMs = append(r.lab.VMs, &machine)
	}
	r.checkRoom(section)
}

// add appends a NIC, and gives it the next rail of its network.
func (v *VM) add(nic *NIC) {
	for _, earlier := range v.NICs {
		if earlier.Network == nic.Network {
			nic.Rail++
		}
	}
	v.NICs = append(v.NICs, nic)
}

// readNIC reads one NIC of a VM, which is a network's name alone or a mapping.
func (r *reader) readNIC(c cursor, machine *VM) {
	network := r.networkOf(c)
	if network == nil {
		return
	}
	nic := &NIC{Network: network, PF: network.PF, Policy: network.Policy}
	machine.add(nic)
	if !c.isMapping() {
		return
	}
	unique := func(parse func(string) (string, error), store func(string)) func(cursor) {
		return scalar(func(typed string) error {
			value, err := parse(typed)
			if err != nil {
				return err
			}
			store(value)
			return r.claim(value, machine.Name)
		})
	}
	known := policyFields(&nic.Policy)
	known["network"] = func(cursor) {}
	known["pf"] = into(&nic.PF, parseText)
	known["whole"] = into(&nic.Whole, text.ParseSwitch)
	known["mac"] = unique(policy.ParseMAC, func(mac string) { nic.Policy.MAC = &mac })
	known["guid"] = unique(policy.ParseGUID, func(guid string) { nic.Policy.NodeGUID, nic.Policy.PortGUID = &guid, &guid })
	known["address"] = r.addressField(&nic.Address, network, machine.Name)
	c.read(known)
}

// addressField returns a reader for an address on the network, which it claims for holder.
func (r *reader) addressField(target *netip.Addr, network *Network, holder string) func(cursor) {
	return scalar(func(text string) (err error) {
		if *target, err = network.parseAddress(text); err != nil {
			return err
		}
		return r.claim(target.String(), holder)
	})
}

// claim records who has a value that may be used only once. It returns an error if the value is taken.
func (r *reader) claim(value, claimant string) error {
	if holder, taken := r.holders[value]; taken {
		return fmt.Errorf("%s is already given to %s; choose another", value, holder)
	}
	r.holders[value] = claimant
	return nil
}

// networkOf returns the network that a NIC names, or the lab's only one. If there is none, it records a mistake
// and returns nil.
func (r *reader) networkOf(c cursor) *Network {
	var names []string
	for _, network := range r.lab.Networks {
		names = append(names, network.Name)
	}
	name := c
	if c.isMapping() {
		entry := find(c.pairs(), "network")
		if entry == nil && len(names) == 1 {
			return r.lab.Networks[0]
		} else if entry == nil {
			c.fail("say which network this NIC is on: `network:` and one of %s", strings.Join(names, ", "))
			return nil
		}
		name = entry.value
	}
	var found *Network
	scalar(func(text string) error {
		at := slices.Index(names, text)
		if at < 0 {
			return fmt.Errorf("there is no network %q; %s", text, suggest(text, names))
		}
		found = r.lab.Networks[at]
		return nil
	})(name)
	return found
}

// NeedsVF returns one of the NIC's keys that only a VF can honour, or "" if virtio would do.
func (n *NIC) NeedsVF() string {
	if n.PF != "" {
		return "pf"
	}
	if n.Network.GUIDs.First != "" {
		return "guid_range"
	}
	if n.Network.Mode != "" {
		return "ipoib_mode"
	}
	rest := n.Policy
	rest.MAC, rest.VLAN = nil, nil
	return cmp.Or(policy.Names(rest)...)
}

// checkRoom reports each network that has more NICs than addresses.
func (r *reader) checkRoom(c cursor) {
	wanted := map[*Network]int{}
	for _, machine := range r.lab.VMs {
		for _, nic := range machine.NICs {
			wanted[nic.Network]++
		}
	}
	for _, host := range r.lab.Hosts {
		for _, nic := range host.NICs {
			if nic.Address.IsValid() {
				wanted[nic.Network]++
			}
		}
	}
	for _, network := range r.lab.Networks {
		room := 1<<(32-network.Subnet.Bits()) - 2
		if network.Subnet.IsValid() && wanted[network] > room {
			c.fail("%d NICs are on the network %s, but %s has %d addresses; use a larger subnet",
				wanted[network], network.Name, network.Subnet, room)
		}
	}
}
