"""The four plugins that keep a pod where its volumes can be."""

from pyscheduler.plugins.volumes.binding import VolumeBinding
from pyscheduler.plugins.volumes.limits import NodeVolumeLimits
from pyscheduler.plugins.volumes.restrictions import VolumeRestrictions
from pyscheduler.plugins.volumes.zone import VolumeZone

__all__ = ["NodeVolumeLimits", "VolumeBinding", "VolumeRestrictions", "VolumeZone"]
