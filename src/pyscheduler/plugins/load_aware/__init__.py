from pyscheduler.plugins.load_aware.plugins import LoadVariationRiskBalancing, TargetLoadPacking

__all__ = ["LoadVariationRiskBalancing", "TargetLoadPacking"]
