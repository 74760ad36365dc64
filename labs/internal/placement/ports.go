package placement

// need is one NIC of a slot whose GPU has been chosen.
type need struct {
	allowed []int
	// costs[port] is the cost of serving the need through that port.
	costs []cost
	port  int
}

// matching assigns ports to needs at the least total cost. It adds one need at a time, and moves earlier ones
// along the cheapest augmenting path. The port with the index len(ports) stands for leaving a need unserved.
type matching struct {
	ports []Port
	held  [][]*need
	total cost
}

func newMatching(ports []Port) *matching {
	return &matching{ports: ports, held: make([][]*need, len(ports)+1)}
}

// arrival is the cheapest known way to bring one more need to a port. mover is the need that would move there.
type arrival struct {
	cost   cost
	mover  *need
	queued bool
}

// add assigns a port to one more need, and moves other needs if that is cheaper.
func (m *matching) add(added *need) {
	arrivals := m.arrivals(added)
	end, least := len(m.ports), arrivals[len(m.ports)].cost
	for i, port := range m.ports {
		if arrivals[i].mover == nil || len(m.held[i]) >= port.Free {
			continue
		}
		if total := arrivals[i].cost.plus(loadCost(port.Load + len(m.held[i]))); total.less(least) {
			end, least = i, total
		}
	}
	m.total = m.total.plus(least)
	for arrivals[end].mover != added {
		mover := arrivals[end].mover
		from := mover.port
		m.leave(mover)
		m.join(mover, end)
		end = from
	}
	m.join(added, end)
}

// arrivals returns the cheapest arrival at each port when a need is added. It uses the Bellman-Ford algorithm,
// because a move can have a negative cost.
func (m *matching) arrivals(added *need) []arrival {
	arrivals := make([]arrival, len(m.held))
	var queue []int
	offer := func(mover *need, soFar cost) {
		for _, port := range mover.allowed {
			at, total := &arrivals[port], soFar.plus(mover.costs[port])
			if at.mover != nil && !total.less(at.cost) {
				continue
			}
			at.cost, at.mover = total, mover
			if !at.queued {
				at.queued = true
				queue = append(queue, port)
			}
		}
	}
	offer(added, cost{})
	for ; len(queue) > 0; queue = queue[1:] {
		port := queue[0]
		arrivals[port].queued = false
		for _, mover := range m.held[port] {
			offer(mover, arrivals[port].cost.minus(mover.costs[port]))
		}
	}
	return arrivals
}

func (m *matching) join(n *need, port int) {
	n.port = port
	m.held[port] = append(m.held[port], n)
}

func (m *matching) leave(n *need) {
	held := m.held[n.port]
	for i := range held {
		if held[i] == n {
			m.held[n.port] = append(held[:i], held[i+1:]...)
			return
		}
	}
}
