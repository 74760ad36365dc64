package gpudirect

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"hydra/internal/base/text"
)

// ReadReport reads a report's JSON, in UTF-8 or, as PowerShell saves it, UTF-16.
func ReadReport(data []byte) (*Report, error) {
	var report Report
	err := json.Unmarshal([]byte(text.Decode(data)), &report)
	switch {
	case report.Schema > reportVersion:
		return nil, fmt.Errorf("it is of version %d, and this hydra reads up to %d", report.Schema, reportVersion)
	case err != nil:
		return nil, fmt.Errorf("it is not a saved result: %w", err)
	case !slices.ContainsFunc(report.Results, func(r Result) bool { return slices.ContainsFunc(r.Rungs, Rung.hasGbps) }):
		return nil, errors.New("it has no bandwidth figure")
	}
	return &report, nil
}

func (r Rung) hasGbps() bool { return r.Figure != nil && r.Gbps != nil && *r.Gbps > 0 }

func (l Label) names(r Result) bool {
	return r.From == l.From && r.To == l.To && r.Network == l.Network && r.Rail == l.Rail
}

// lost names the baseline's links between these same machines that have gone.
func (r *Report) lost(baseline *Report) (unmet []string) {
	for _, old := range baseline.Results {
		sameMachines := slices.ContainsFunc(r.Results, func(now Result) bool { return now.From == old.From && now.To == old.To })
		if old.Gbps != nil && sameMachines && !slices.ContainsFunc(r.Results, old.names) {
			unmet = append(unmet, fmt.Sprintf("%s to %s on %s, rail %d, is in the baseline and was not measured", old.From, old.To, text.Line(old.Network), old.Rail))
		}
	}
	return unmet
}

// counterpart is the link of the same names or, as bare metal has others, the same place.
func (r *Report) counterpart(label Label, place int) *Result {
	if at := slices.IndexFunc(r.Results, label.names); at >= 0 {
		return &r.Results[at]
	}
	return &r.Results[place%len(r.Results)]
}

// Compare fails each figure that has dropped by more than a percentage since a
// report that ReadReport returned. Only figures made in the same way are compared.
func (r *Report) Compare(baseline *Report, tolerance float64) {
	r.Unmet = append(r.Unmet, r.lost(baseline)...)
	for i := range r.Results {
		result, compared := &r.Results[i], false
		old := baseline.counterpart(result.Label, i)
		if result.Gbps == nil {
			continue
		}
		if old.IsGPUDirect() && !result.IsGPUDirect() && result.Verdict != Failed {
			r.Unmet = append(r.Unmet, fmt.Sprintf("%s to %s was %s in the baseline, and is %s now", result.From, result.To, old.Verdict, result.Verdict))
		}
		for n := range result.Rungs {
			rung := &result.Rungs[n]
			at := slices.IndexFunc(old.Rungs, func(was Rung) bool {
				return rung.hasGbps() && was.hasGbps() && was.Name == rung.Name && was.Route == rung.Route && was.Operation == rung.Operation &&
					was.Reverse == rung.Reverse && was.Engine == rung.Engine && was.MessageBytes == rung.MessageBytes
			})
			if at < 0 {
				continue
			}
			compared, rung.BaselineGbps = true, old.Rungs[at].Gbps
			if drop := 100 * (1 - *rung.Gbps / *rung.BaselineGbps); drop > tolerance && rung.Status == Pass {
				result.fail(rung, fmt.Sprintf("%s gets %.4g Gb/s, %.0f%% below the baseline's %.4g, and the tolerance is %g%%", describe(rung.Figure), *rung.Gbps, drop, *rung.BaselineGbps, tolerance),
					"compare `hydra doctor` on the two set-ups")
			}
		}
		if !compared {
			r.Unmet = append(r.Unmet, fmt.Sprintf("the baseline has no figure like those of %s to %s; it needs the same --engine (%s) and --size (%d)", result.From, result.To, result.Engine, result.MessageBytes))
		}
	}
}
