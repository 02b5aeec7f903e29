package gateway

import (
	"sync/atomic"
	"time"

	"layover/gateway/admin"
	"layover/gateway/admin/api"
	"layover/gateway/logging"
	"layover/gateway/storage"
	"layover/queue"
)

// repairLogInterval is how often a repair's progress is logged. Some service managers show nothing but the log.
const repairLogInterval = 30 * time.Second

// openStorage opens the data directory. If the store needs a repair, it reports the progress on the admin socket, in the
// log and to the service manager.
func (g *Gateway) openStorage(s settings) (*storage.Storage, error) {
	var (
		latest   atomic.Pointer[api.Repair]
		server   *admin.Server
		loggedAt time.Time
	)
	show := func(progress storage.RepairProgress) {
		before := latest.Swap(&api.Repair{Step: progress.Step, Percent: progress.Percent, Text: progress.String()})
		if before == nil {
			var err error
			server, err = admin.StartForRepair(s.DataDir, g.options.Version, g.log, func() api.Repair { return *latest.Load() })
			if err != nil {
				g.log.Warn().Err(err).Msg("the commands cannot show the repair's progress")
			}
		}
		if before == nil || before.Step != progress.Step || time.Since(loggedAt) >= repairLogInterval {
			loggedAt = time.Now()
			logging.Always(g.log.Info()).Stringer("progress", progress).Msg("the repair is under way")
		}
		g.options.showRepair("Repairing the store, " + progress.String() + ".")
	}
	opened, err := storage.Open(storage.Options{
		Dir: s.DataDir, Clock: g.clock, Log: g.log, Settings: s.storage(), OnRepair: show, OnLocalDelivery: g.held.Delivered,
		OnLocalDrop: func(drop queue.LocalDrop) {
			g.commands.Dropped(drop)
			g.held.Dropped(drop)
		},
	})
	if server != nil {
		server.Close()
	}
	g.options.showRepair("")
	return opened, err
}

func (o Options) showRepair(text string) {
	if o.repair != nil {
		o.repair.Store(&text)
	}
}
