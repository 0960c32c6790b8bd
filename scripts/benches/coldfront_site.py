"""Fills a ColdFront with 1,000 invented users and 200 projects, and prints a lead's session and project."""

import datetime
import random

import django

django.setup()


def main() -> None:
    from coldfront.core.allocation import models as allocations
    from coldfront.core.project import models as projects
    from coldfront.core.resource.models import Resource, ResourceType
    from django.contrib.auth.models import User
    from django.test import Client

    users, today = [User.objects.create(username=f"invented{number}") for number in range(1000)], datetime.date.today()
    cluster = Resource.objects.create(name="GPUs", resource_type=ResourceType.objects.get(name="Cluster"))
    kinds = [projects.ProjectStatusChoice, projects.ProjectUserStatusChoice]
    kinds += [allocations.AllocationStatusChoice, allocations.AllocationUserStatusChoice]
    active = [kind.objects.get(name="Active") for kind in kinds]
    for lead in users[:200]:
        project = projects.Project.objects.create(title="Invented", pi=lead, description="Invented", status=active[0])
        days = {"start_date": today, "end_date": today + datetime.timedelta(365)}
        allocation = allocations.Allocation.objects.create(project=project, status=active[2], **days)
        allocation.resources.add(cluster)
        for user in [lead, *random.sample(users[200:], 4)]:
            role = projects.ProjectUserRoleChoice.objects.get(name="Manager" if user == lead else "User")
            projects.ProjectUser.objects.create(project=project, user=user, role=role, status=active[1])
            allocations.AllocationUser.objects.create(allocation=allocation, user=user, status=active[3])
    client = Client()
    client.force_login(lead, "django.contrib.auth.backends.ModelBackend")
    print(client.cookies["sessionid"].value, project.pk)


main()
