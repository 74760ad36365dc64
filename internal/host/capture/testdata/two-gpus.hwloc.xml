<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0000ffff" complete_cpuset="0x0000ffff" allowed_cpuset="0x0000ffff" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_nodeset="0x00000003" gp_index="1">
    <object type="Package" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2">
      <object type="NUMANode" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="20" local_memory="68719476736">
      </object>
      <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3"/>
      <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4"/>
      <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5"/>
      <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6"/>
      <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7"/>
      <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="8"/>
      <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="9"/>
      <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="10"/>
      <object type="Bridge" gp_index="36" bridge_type="0-1" depth="0" bridge_pci="0000:[20-24]">
        <object type="Bridge" gp_index="25" bridge_type="1-1" depth="1" bridge_pci="0000:[21-24]" pci_busid="0000:20:00.0" pci_type="0604 [10b5:8796] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="Bridge" gp_index="34" bridge_type="1-1" depth="2" bridge_pci="0000:[22-24]" pci_busid="0000:21:00.0" pci_type="0604 [10b5:8796] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="Bridge" gp_index="35" bridge_type="1-1" depth="3" bridge_pci="0000:[23-23]" pci_busid="0000:22:00.0" pci_type="0604 [10b5:8796] [0000:0000] 00" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="32" pci_busid="0000:23:00.0" pci_type="0302 [10de:20b0] [10de:134f] 00" pci_link_speed="31.507692"/>
            </object>
            <object type="Bridge" gp_index="22" bridge_type="1-1" depth="3" bridge_pci="0000:[24-24]" pci_busid="0000:22:01.0" pci_type="0604 [10b5:8796] [0000:0000] 00" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="30" pci_busid="0000:24:00.0" pci_type="0200 [15b3:101d] [15b3:0016] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="38" name="ens1np0" osdev_type="2">
                  <info name="Address" value="0c:42:a1:00:24:00"/>
                </object>
                <object type="OSDev" gp_index="40" name="mlx5_0" osdev_type="3">
                  <info name="NodeGUID" value="0c42:a1ff:fe00:2400"/>
                  <info name="Port1State" value="4"/>
                  <info name="Port1LID" value="0x0"/>
                  <info name="Port1GID0" value="fe80:0000:0000:0000:0e42:a1ff:fe00:2400"/>
                  <info name="Port1GID1" value="0000:0000:0000:0000:0000:ffff:0a14:1e01"/>
                </object>
              </object>
              <object type="PCIDev" gp_index="29" pci_busid="0000:24:00.2" pci_type="0200 [15b3:101e] [15b3:0016] 00" pci_link_speed="31.507692"/>
              <object type="PCIDev" gp_index="31" pci_busid="0000:24:00.3" pci_type="0200 [15b3:101e] [15b3:0016] 00" pci_link_speed="31.507692"/>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000ff00" complete_cpuset="0x0000ff00" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="11">
      <object type="NUMANode" os_index="1" cpuset="0x0000ff00" complete_cpuset="0x0000ff00" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="21" local_memory="68719476736">
      </object>
      <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="12"/>
      <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="13"/>
      <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="14"/>
      <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="15"/>
      <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="16"/>
      <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="17"/>
      <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="18"/>
      <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="19"/>
      <object type="Bridge" gp_index="37" bridge_type="0-1" depth="0" bridge_pci="0000:[80-83]">
        <object type="Bridge" gp_index="24" bridge_type="1-1" depth="1" bridge_pci="0000:[81-81]" pci_busid="0000:80:00.0" pci_type="0604 [10b5:8796] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" gp_index="28" pci_busid="0000:81:00.0" pci_type="0302 [10de:20b0] [10de:134f] 00" pci_link_speed="31.507692"/>
        </object>
        <object type="Bridge" gp_index="27" bridge_type="1-1" depth="1" bridge_pci="0000:[82-82]" pci_busid="0000:80:01.0" pci_type="0604 [10b5:8796] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" gp_index="26" pci_busid="0000:82:00.0" pci_type="0200 [15b3:101d] [15b3:0016] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="39" name="ens2np0" osdev_type="2">
              <info name="Address" value="0c:42:a1:00:82:00"/>
            </object>
            <object type="OSDev" gp_index="41" name="mlx5_1" osdev_type="3">
              <info name="NodeGUID" value="0c42:a1ff:fe00:8200"/>
              <info name="Port1State" value="4"/>
              <info name="Port1LID" value="0x0"/>
              <info name="Port1GID0" value="fe80:0000:0000:0000:0e42:a1ff:fe00:8200"/>
              <info name="Port1GID1" value="0000:0000:0000:0000:0000:ffff:0a14:1e02"/>
            </object>
          </object>
        </object>
        <object type="Bridge" gp_index="23" bridge_type="1-1" depth="1" bridge_pci="0000:[83-83]" pci_busid="0000:80:02.0" pci_type="0604 [10b5:8796] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" gp_index="33" pci_busid="0000:83:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00" pci_link_speed="31.507692"/>
        </object>
      </object>
    </object>
  </object>
</topology>
