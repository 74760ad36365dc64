package rails

import (
	"testing"

	"hydra/gpudirect"
)

func TestAProbeFailsOnlyWhereNoRouteRegisters(t *testing.T) {
	const pass, fail = gpudirect.Pass, gpudirect.Fail
	for _, c := range []struct {
		host, peermem, dmabuf gpudirect.Status
		software, failed      bool
	}{
		{host: pass, peermem: fail, dmabuf: pass},
		{host: pass, peermem: fail, dmabuf: fail, failed: true},
		{host: pass, peermem: fail, dmabuf: fail, software: true},
		{host: fail, peermem: pass, dmabuf: pass, software: true, failed: true},
	} {
		tried := []gpudirect.Registration{
			{Software: c.software, Status: c.host},
			{Software: c.software, Status: c.peermem, GPU: "0000:3b:00.0"},
			{Software: c.software, Status: c.dmabuf, GPU: "0000:3b:00.0"},
		}
		if ProbeFailed(tried) != c.failed {
			t.Errorf("%+v gave the opposite", c)
		}
	}
}
