"""Procedural shapes: each generator builds one random object of its category, in metres."""

from collections.abc import Callable

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler
from pointmend.synthesis.shapes.bathroom import generate_bathtub, generate_toilet
from pointmend.synthesis.shapes.bed import generate_bed
from pointmend.synthesis.shapes.building import generate_building
from pointmend.synthesis.shapes.cabinet import generate_cabinet
from pointmend.synthesis.shapes.car import generate_car
from pointmend.synthesis.shapes.chair import generate_chair
from pointmend.synthesis.shapes.lamp import generate_lamp
from pointmend.synthesis.shapes.other import generate_other
from pointmend.synthesis.shapes.person import generate_cycle, generate_person
from pointmend.synthesis.shapes.plane import generate_plane
from pointmend.synthesis.shapes.sofa import generate_sofa
from pointmend.synthesis.shapes.table import generate_table
from pointmend.synthesis.shapes.truck import generate_truck
from pointmend.synthesis.shapes.watercraft import generate_watercraft

GENERATORS: dict[str, Callable[[ParameterSampler], MeshBuilder]] = {
    "bathtub": generate_bathtub,
    "bed": generate_bed,
    "cabinet": generate_cabinet,
    "chair": generate_chair,
    "lamp": generate_lamp,
    "sofa": generate_sofa,
    "table": generate_table,
    "toilet": generate_toilet,
    "car": generate_car,
    "cycle": generate_cycle,
    "person": generate_person,
    "plane": generate_plane,
    "truck": generate_truck,
    "watercraft": generate_watercraft,
    "building": generate_building,
    "other": generate_other,
}
