"""Builds the package from the metadata that nbdev keeps in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
ray = settings["ray_requirements"].split()

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=settings["author"],
    keywords=settings["keywords"].split(),
    license="Apache-2.0",
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require={"ray": ray, "dev": settings["dev_requirements"].split() + ray},
    # `reproduce` and `report` execute notebooks, so those ship inside the package.
    packages=[*find_packages(include=["shift140*"]), "shift140.nbs"],
    package_dir={"shift140": "shift140", "shift140.nbs": "nbs"},
    package_data={
        "shift140": ["py.typed", "assets/*"],
        "shift140.nbs": ["experiment.ipynb", "index.ipynb", "study/0*.ipynb", "styles.css"],
    },
    include_package_data=False,
    entry_points={"console_scripts": ["shift140 = shift140.cli:main"]},
)
