package diagnose

import "layover/gateway/config"

// checkAccess has nothing to do, since the service has no user of its own here.
func (r *Report) checkAccess(*config.Config, string) {}
