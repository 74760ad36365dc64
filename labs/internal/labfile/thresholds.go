package labfile

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"hydra/gpudirect"
	"hydra/internal/base/text"
)

func thresholdFields(thresholds *gpudirect.Thresholds) fields {
	return fields{
		"min_percent_of_ceiling": into(&thresholds.PercentOfCeiling, parsePercent),
		"min_percent_of_host":    into(&thresholds.PercentOfHost, parsePercent),
		"min_gbps":               into(&thresholds.Gbps, parseAmount),
		"max_usec":               into(&thresholds.Microseconds, parseAmount),
	}
}

func parsePercent(typed string) (*int, error) {
	percent, err := text.Between(0, 100)(strings.TrimSuffix(typed, "%"))
	return &percent, err
}

func parseAmount(text string) (float64, error) {
	amount, err := strconv.ParseFloat(text, 64)
	if err != nil || amount < 0 || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return 0, fmt.Errorf("%q is not a number such as 92.5", text)
	}
	return amount, nil
}
