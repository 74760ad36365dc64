package topology

import "testing"

func TestRDMASupportWeighsDevicesInterfacesAndModels(t *testing.T) {
	const intel, ethernet, infiniBand = 0x8086, 0x020000, 0x020700
	hardware, software := []*RDMADevice{{Name: "irdma0"}}, []*RDMADevice{{Name: "rxe0", Software: true}}
	netdev := []string{"eth0"}
	for name, test := range map[string]struct {
		nic  Device
		want RDMASupport
	}{
		"an E810 with irdma":         {Device{VendorID: intel, Class: ethernet, Netdevs: netdev, RDMA: hardware}, RDMAPresent},
		"an igb with SoftRoCE":       {Device{VendorID: intel, Class: ethernet, Netdevs: netdev, RDMA: software}, RDMAAbsent},
		"an Intel card on vfio-pci":  {Device{VendorID: intel, Class: ethernet}, RDMAUnknown},
		"a ConnectX on vfio-pci":     {Device{VendorID: VendorMellanox, Class: ethernet}, RDMAPresent},
		"a ConnectX without mlx5_ib": {Device{VendorID: VendorMellanox, Class: ethernet, Netdevs: netdev}, RDMADriverMissing},
		"an EFA in lspci":            {Device{VendorID: vendorAmazon, DeviceID: 0xefa1, Class: ethernet}, RDMAPresent},
		"an ENA":                     {Device{VendorID: vendorAmazon, DeviceID: 0xec20, Class: ethernet, Netdevs: netdev}, RDMAAbsent},
		"any InfiniBand adapter":     {Device{Class: infiniBand}, RDMAPresent},
	} {
		if got := (&Host{}).RDMASupport(&test.nic); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
	blind := &Host{Unknown: map[Fact]string{FactInterfaces: "not listed"}}
	if got := blind.RDMASupport(&Device{VendorID: intel, Class: ethernet, Netdevs: netdev}); got != RDMAUnknown {
		t.Errorf("a source that lists no RDMA devices gave %d", got)
	}
}
